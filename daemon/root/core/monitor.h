// Watches a job's communicators: probes the ranks in rounds while a call is stalled, compares their
// calls, and confirms the last calls of ranks that leave.
#pragma once

#include <map>
#include <set>
#include <vector>

#include "daemon/root/core/attendance.h"
#include "proto/diagnosis/communicator_view.h"
#include "proto/diagnosis/roster.h"
#include "proto/diagnosis/wait_graph.h"

namespace muster::root {

class Monitor {
 public:
  struct Failure {
    uint64_t communicator;
    uint32_t size;
    proto::RankSet members;  // As far as they are known.
    diagnosis::Findings findings;
  };
  struct Changes {
    std::vector<Failure> failures;
    std::vector<uint64_t> destroyed;  // Communicators that every member has left.
  };

  Monitor(const diagnosis::Roster& roster, const Attendance& attendance, Effects& effects)
      : roster_(roster), attendance_(attendance), effects_(effects) {}

  // Makes the job's first communicator known before any of its members has reported it.
  void Open(uint64_t id, uint32_t size);
  void OnProgress(uint32_t rank, const v1::Progress& progress, Instant now);
  void OnGoodbye(uint32_t rank, const v1::Goodbye& goodbye, Instant now);
  // The rank has had to wait until now for something that is not its own doing, such as its way to
  // the root. If it is late for a call in the next moments, that does not make it a straggler.
  void NoteHeldUp(uint32_t rank, Instant now) { held_up_[rank] = now; }
  // A round ends when the attached ranks have answered, so these ranks' answers no longer count.
  void OnDetached(const diagnosis::Ranks& ranks);
  // A rank's engine has failed on data or a link. `finding` stands unless the records say more.
  void OnMismatch(uint64_t communicator, v1::Finding finding, Instant now);

  // Marks the communicator as failed. Returns nothing if it is unknown, or had failed already.
  std::optional<Failure> Fail(uint64_t communicator, diagnosis::Findings findings);
  // Marks the communicators of these ranks as failed. Returns false if all had failed already.
  bool FailThoseOf(const proto::RankSet& ranks);
  void FailAll();
  // Some communicator has failed, possibly one that this root never knew.
  void NoteFailure(Instant now) { aftermath_end_ = now + timeouts::kAftermath; }

  // Asks for fresh records, and returns the number of the round that will bring them.
  uint64_t RequestRound(Instant now);
  uint64_t rounds_done() const { return rounds_done_; }
  // The ranks that have not departed, and have not answered since the latest round began.
  const diagnosis::Ranks& unanswered() const { return unanswered_; }
  // When the latest round that has ended sent its probe.
  Instant probed_at() const { return probed_at_; }

  // Starts and ends rounds.
  Changes Advance(Instant now);
  Instant next_wake() const { return round_end_ != kNever ? round_end_ : next_round_; }

  const diagnosis::CommunicatorViews& communicators() const { return communicators_; }
  // Valid until the next event.
  diagnosis::WaitGraph Graph(Instant now) const;
  // Whether some communicator has not failed, and whether a call in such a one was last stalled.
  bool AnyAlive() const;
  bool AnyStalled() const { return LongestWait() >= timeouts::kStalled; }
  Duration LongestWait() const;
  // The rank's last record, however old, shows a stalled call.
  bool WasWaiting(uint32_t rank) const;
  // Whether some rank had entered a collective when it last reported.
  bool AnyCollective() const;
  // Names the ranks that are steadily late, among those that answered in the latest round.
  std::optional<v1::Finding> FindSlow() const;
  const std::map<uint32_t, v1::Pace>& paces() const { return paces_; }

 private:
  // A mismatch that waits for more members to enter the call, so that there is a majority.
  struct Suspicion {
    std::optional<v1::Finding> fallback;
    Instant until;
  };

  // Null if the state was not taken, because the job has too many communicators.
  diagnosis::CommunicatorView* Record(uint32_t rank, const v1::CommunicatorState& state, bool fresh,
                                      diagnosis::Departure departure, Instant now);
  bool MarkFailed(uint64_t communicator);
  void Schedule(Instant now, Duration pause);
  void StartRound(Instant now);
  void EndRound(Instant now, Changes& changes);
  void Examine(uint64_t id, Instant now, Changes& changes);
  void SendFarewells(uint64_t id, Instant now);

  const diagnosis::Roster& roster_;
  const Attendance& attendance_;
  Effects& effects_;
  diagnosis::CommunicatorViews communicators_;
  size_t rank_views_ = 0;  // In all communicators together.
  std::vector<uint64_t> emptied_;
  // By communicator, the ranks that wait for a farewell, and until when.
  std::map<uint64_t, std::map<uint32_t, Instant>> leavers_;
  std::map<uint64_t, Suspicion> suspicions_;
  std::map<uint32_t, Instant> held_up_;  // By rank, when last.
  Instant aftermath_end_;
  std::map<uint32_t, v1::Pace> paces_;  // By rank.

  Instant next_round_ = kNever;
  Instant round_end_ = kNever;  // kNever between rounds.
  Instant round_start_;
  Instant probed_at_;
  Instant last_round_;
  std::set<uint32_t> answered_;
  diagnosis::Ranks unanswered_;
  uint64_t rounds_done_ = 0;
};

}  // namespace muster::root
