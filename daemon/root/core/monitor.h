// Watches a job's communicators once they exist: probes the ranks in rounds while something is
// stalled, compares their calls, and confirms those of ranks that leave. A healthy job costs
// nothing.
#pragma once

#include <map>
#include <set>
#include <vector>

#include "daemon/root/core/attendance.h"
#include "proto/diagnosis/running.h"
#include "proto/report/rank_set.h"

namespace muster::root {

class Monitor {
 public:
  struct Failure {
    uint64_t communicator;
    v1::Finding finding;
  };

  Monitor(const diagnosis::Roster& roster, const Attendance& attendance)
      : roster_(roster), attendance_(attendance) {}

  // The communicator of all ranks.
  void Open(uint64_t id);
  void OnProgress(uint32_t rank, const v1::Progress& progress, Instant now);
  void OnGoodbye(uint32_t rank, const v1::Goodbye& goodbye, Instant now);
  // A rank got data from another call. `finding` stands unless the records say more.
  void OnMismatch(uint64_t communicator, v1::Finding finding, Instant now);

  // These return whether a communicator failed that had not before.
  bool Fail(uint64_t communicator);
  bool FailThoseOf(const proto::RankSet& ranks);

  // Asks for fresh records, and returns the number of the round that will bring them.
  uint64_t RequestRound(Instant now);
  uint64_t rounds_done() const { return rounds_done_; }
  // Those that are present and let the latest round pass.
  const diagnosis::Ranks& unanswered() const { return unanswered_; }

  // Starts and ends rounds. The communicators in the result have been marked as failed.
  std::vector<Failure> Advance(Instant now, Effects& effects);
  Instant next_wake() const { return round_end_ != kNever ? round_end_ : next_round_; }

  const diagnosis::CommunicatorViews& communicators() const { return communicators_; }

 private:
  struct Suspicion {
    std::optional<v1::Finding> fallback;
    Instant until;
  };

  diagnosis::RankView* Record(uint32_t rank, const v1::CommunicatorState& state);
  void Schedule(Instant now, Duration pause);
  void StartRound(Instant now, Effects& effects);
  void EndRound(Instant now, std::vector<Failure>& failures, Effects& effects);
  void Examine(uint64_t id, Instant now, std::vector<Failure>& failures, Effects& effects);

  const diagnosis::Roster& roster_;
  const Attendance& attendance_;
  diagnosis::CommunicatorViews communicators_;
  size_t seats_ = 0;
  std::map<uint64_t, size_t> departures_;
  std::vector<uint64_t> emptied_;
  // Leavers that wait for a farewell, and until when.
  std::map<uint64_t, std::map<uint32_t, Instant>> owed_;
  std::map<uint64_t, Suspicion> suspicions_;

  Instant next_round_ = kNever;
  Instant round_end_ = kNever;
  Instant last_round_;
  std::set<uint32_t> answered_;
  diagnosis::Ranks unanswered_;
  uint64_t rounds_done_ = 0;
};

}  // namespace muster::root
