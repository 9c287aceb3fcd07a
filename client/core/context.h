// What all parts of the rank core share: the configuration, the time of the current event, the
// cluster table, and the list of effects.
#pragma once

#include <memory>

#include "client/core/effects.h"
#include "client/core/rank_config.h"
#include "proto/report/finding.h"
#include "proto/wire/cluster_table.h"

namespace muster::client {

// A failure that this rank has established by itself.
struct Setback {
  v1::Finding finding;
  uint64_t communicator = 0;  // 0 for all communicators of the finding's suspects.
  bool timed_out = false;
};

class Context {
 public:
  explicit Context(RankConfig config);

  const RankConfig& config() const { return config_; }
  uint32_t rank() const { return config_.hello.rank(); }
  uint32_t size() const { return config_.hello.world_size(); }
  Instant now() const { return now_; }
  void set_now(Instant now) { now_ = now; }
  // Null until the root has sent it.
  const std::shared_ptr<const proto::ClusterTable>& table() const { return table_; }
  void set_table(proto::ClusterTable table);
  // The launcher's attempt, or the root's count once a welcome has come.
  uint32_t attempt() const { return check_in_.identity().attempt(); }
  const std::shared_ptr<Hindsight>& hindsight() const { return hindsight_; }

  // These four need the table. ListHosts is as in MUSTER_HOSTS.
  std::string ListHosts() const;
  net::Target TargetOf(uint32_t peer) const;
  v1::Link NewLink(v1::Link::Purpose purpose, uint64_t communicator, uint32_t peer) const;
  bool IsForThisRank(const v1::Link& link) const;

  void Emit(Effect effect) { effects_.push_back(std::move(effect)); }
  Effects TakeEffects() { return std::exchange(effects_, {}); }
  ConnectionId NewConnection() { return ++last_connection_; }
  void Send(ConnectionId connection, const v1::Frame& frame, uint32_t stream = 0);
  void Complete(RequestId request, absl::StatusOr<Reply> reply = Reply());
  void Log(config::LogLevel level, std::string line);

  // These tell the host's daemon how far the rank has come.
  void CheckInDialing(absl::string_view error);
  void CheckInJoined(const std::string& reached, uint32_t attempt);
  void CheckInRunning();
  // An empty report says that the job's trouble is over.
  void CheckInBulletin(const v1::Report& report);

  // A finding about these ranks, with their hosts as far as this rank knows them.
  v1::Finding Blame(proto::Cause cause, std::vector<uint32_t> ranks, absl::string_view confidence,
                    absl::string_view detail, absl::string_view advice = "") const;
  v1::Finding BlameSelf(proto::Cause cause, absl::string_view detail,
                        absl::string_view advice = "") const;
  void AddHosts(v1::Finding& finding) const;
  // A report of this init, without findings.
  v1::Report NewReport(absl::string_view state) const;
  v1::Verdict NewVerdict(Setback setback) const;

 private:
  const RankConfig config_;
  Instant now_;
  std::shared_ptr<const proto::ClusterTable> table_;
  const std::shared_ptr<Hindsight> hindsight_ = std::make_shared<Hindsight>();
  v1::CheckIn check_in_;
  ConnectionId last_connection_ = 0;
  Effects effects_;
};

}  // namespace muster::client
