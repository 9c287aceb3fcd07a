// Takes a job from its first hello to the go: keeps the deadline, welcomes the ranks, builds and
// sends the table, and counts the ranks that are ready.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "daemon/root/core/attendance.h"
#include "daemon/root/core/core_census.h"
#include "daemon/root/core/job_config.h"
#include "proto/diagnosis/roster.h"
#include "proto/wire/timeouts.h"

namespace muster::root {

class Formation {
 public:
  Formation(const JobConfig& config, const diagnosis::Roster& roster, const Attendance& attendance,
            Effects& effects, Instant now);

  // A process has sent its first hello, and has just been added to the roster.
  void OnArrival(const v1::Hello& hello, Instant now);
  // Call it for every hello, before the stream is attached, since it may broadcast to the others.
  void OnHello(const v1::Hello& hello, const Origin& origin, Instant now);
  void Welcome(Stream stream, const v1::Hello& hello, Instant now);
  // Sends the table or the go to a rank that was away when the others got it.
  void CatchUp(Stream stream, const v1::Hello& hello);
  void OnReady(uint32_t rank);
  void OnRingOrder(const v1::RingOrder& order);
  void Extend(Duration time, Instant now);
  // Time in which no rank is heard does not count towards the deadline: the whole job may have been
  // suspended, while its root, in a daemon, was not.
  void OnRankHeard(Instant now);
  // A heartbeat for some rank that is not silent.
  void OnHeartbeat(ConnectionId connection, Instant now);
  // A short suspension leaves no gap in the heartbeats, so the deadline also follows the clock of
  // one rank. The last to arrive keeps that time, since only its welcome is surely up to date.
  void OnRemaining(uint32_t rank, Duration remaining, Instant now);
  // The root's time has stood still, and the ranks' may not have.
  void OnResumed(Duration asleep, Instant now);

  // Sends the table or the go when it is due. Returns why the job cannot form, or nothing.
  diagnosis::Findings Advance(Instant now);
  Instant next_wake() const;
  // Frees what only a job that is still forming needs.
  void Abandon() { table_chunks_.clear(); }

  // Never kEnded.
  JobPhase phase() const { return phase_; }
  bool formed() const { return phase_ == JobPhase::kRunning; }
  bool IsReady(uint32_t rank) const { return ready_.contains(rank); }
  Instant started() const { return started_; }
  Instant deadline() const { return deadline_; }
  // When the job times out: at the deadline, once a rank has confirmed that the time is up. Until
  // then this is kNever, unless no rank is connected any more.
  Instant expiry() const;
  Instant last_arrival() const { return last_arrival_; }
  uint32_t last_arrived() const { return last_arrived_; }
  // The rank in whose process the root runs; empty if there is none, or it is not known yet.
  const std::string& root_rank() const {
    return root_rank_.empty() ? config_.root_rank : root_rank_;
  }
  // These two are empty and 0 until every rank has joined.
  const std::string& table() const { return table_; }
  uint64_t rendezvous_id() const { return rendezvous_id_; }
  // MUSTER_RING_ORDER, which is empty if it is unset. Nothing if the root has only its hash.
  std::optional<std::string> RingOrder() const;

 private:
  proto::Payload WelcomeFrame(bool wants_hosts, Instant now) const;
  // After a suspension: by `time`, and by more if the deadline would be too near.
  void Postpone(Instant::duration time, Instant now);
  // A rank has shown that the time is up. Ranks that have yet to resume may still hold the
  // deadline.
  void Expire(Instant now);
  void SpendLeeway(Duration time, Instant now);
  void MoveDeadline(Instant::duration time, Instant now);
  void SetDeadline(Instant deadline);
  void AnnounceDeadline(Instant now);
  void BuildTable();
  void SendTable();

  const JobConfig& config_;
  const diagnosis::Roster& roster_;
  const Attendance& attendance_;
  Effects& effects_;

  JobPhase phase_ = JobPhase::kJoining;
  const Instant started_;
  const double started_unix_seconds_;
  Instant deadline_ = kNever;
  bool extended_ = false;
  Instant heard_;
  // These two are for the present value of deadline_.
  bool probed_ = false;
  bool expired_ = false;
  Instant resumed_ = Instant::min();  // When the job was last seen to resume.
  Duration leeway_ = timeouts::kResumptionSpread;
  Duration unannounced_sleep_{0};
  // The earliest and the latest of the ranks' own deadlines.
  Instant earliest_ = kNever;
  Instant latest_;
  Instant conflict_window_end_ = kNever;
  Instant last_arrival_;
  uint32_t last_arrived_ = 0;
  bool hosts_requested_ = false;
  std::string root_rank_;
  std::map<size_t, std::string> root_addresses_;  // By length, so one for each address family.
  CoreCensus census_;
  std::string long_ring_order_;

  std::string table_;
  uint64_t rendezvous_id_ = 0;
  std::vector<proto::Payload> table_chunks_;
  std::set<uint32_t> ready_;
};

}  // namespace muster::root
