// An observed job without processes, sockets or a clock: the real logs of any number of ranks, on
// simulated hosts, under the real root. Frames are encoded and decoded as on a connection.
#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "daemon/observer/core/root.h"
#include "daemon/observer/core/testimony.h"

namespace muster::observer {

struct SimulatedCall {
  v1::CallShape::Kind kind = v1::CallShape::ALL_REDUCE;
  int64_t count = 8;
  int32_t peer = -1;
  int64_t tag = 0;
  std::string op = "sum";
  std::string site = "train.py:1 in step";
  v1::ObservedCall::State state = v1::ObservedCall::WAITING;
  uint64_t queue = 0;
  uint32_t thread = 0;  // 0 for the main thread.
};

class SimulatedJob {
 public:
  struct Options {
    uint32_t size = 3;
    uint32_t ranks_per_host = 1;
    Duration hang_timeout{};
    std::set<uint32_t> absent;  // These ranks never come.
  };

  explicit SimulatedJob(const Options& options);

  // Each of these returns a handle. With `openers`, only those members open the group.
  uint32_t Group(const std::string& name, const std::vector<int32_t>& ranks, bool blind = false,
                 const std::vector<int32_t>* openers = nullptr);
  uint64_t Enter(uint32_t rank, uint32_t group, const SimulatedCall& call = {});
  void Update(uint32_t rank, uint64_t call, v1::ObservedCall::State state);
  // These ranks enter the call and complete it.
  void Complete(const std::vector<int32_t>& ranks, uint32_t group, const SimulatedCall& call = {});
  // The rank's program ends, with `error` unless that is empty.
  void End(uint32_t rank, const std::string& error = "");
  // The rank's process goes. `wait_status` is as from waitpid, or -1.
  void Die(uint32_t rank, int wait_status);
  // A new process takes the rank.
  void Relaunch(uint32_t rank);
  LocalRank& rank(uint32_t number) { return *ranks_[number]; }

  void FreezeObserverOf(uint32_t rank) { frozen_.insert(HostOf(rank)); }
  void KillObserverOf(uint32_t rank);

  void Pass(Duration time);
  v1::Answer Ask(v1::Query::Kind kind, bool trusted = true);
  v1::Report Why() { return Ask(v1::Query::REPORT).reports(0); }

  // What the root has done, in order: "store", "notice" or "kill".
  const std::vector<std::string>& deeds() const { return deeds_; }
  const std::vector<v1::Report>& stored() const { return stored_; }
  // Also the reports on the job while it was live.
  const std::vector<v1::Bulletin>& published() const { return published_; }

 private:
  ObserverId HostOf(uint32_t rank) const { return rank / ranks_per_host_ + 1; }
  std::vector<const LocalRank*> RanksOf(ObserverId host) const;
  void Apply(uint32_t rank, v1::JournalEvent& event);
  void Join(ObserverId host);
  void TellEnd(uint32_t rank);
  void Send(ObserverId host, const v1::ObserverFrame& frame);
  void Settle();

  const uint32_t ranks_per_host_;
  Standing standing_;
  Instant now_;
  Root root_;
  std::vector<std::unique_ptr<LocalRank>> ranks_;
  std::set<ObserverId> frozen_;
  uint64_t last_handle_ = 0;
  std::optional<v1::Answer> answer_;
  std::vector<std::string> deeds_;
  std::vector<v1::Report> stored_;
  std::vector<v1::Bulletin> published_;
};

}  // namespace muster::observer
