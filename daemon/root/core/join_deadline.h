// The time by which a job must have formed: the earliest of its ranks' deadlines, moved by the time
// for which the job was suspended. A root in a daemon runs on meanwhile, so its own clock cannot
// tell.
#pragma once

#include <functional>

#include "daemon/root/core/attendance.h"
#include "daemon/root/core/job_config.h"
#include "proto/diagnosis/roster.h"
#include "proto/wire/timeouts.h"

namespace muster::root {

class JoinDeadline {
 public:
  // `announce` tells the ranks of a deadline that has moved.
  JoinDeadline(const JobPhase& phase, const diagnosis::Roster& roster, const Attendance& attendance,
               Effects& effects, std::function<void(Instant now)> announce, Instant now);

  void OnArrival(const v1::Hello& hello, Instant now);
  void OnTableSent(Instant now);
  // An operator's extension, after which later arrivals no longer bring the deadline forward.
  void Extend(Duration time, Instant now);
  // Time in which no rank is heard does not count.
  void OnRankHeard(Instant now);
  // A heartbeat for some rank that is not silent.
  void OnHeartbeat(ConnectionId connection, Instant now);
  // A short suspension leaves no gap in the heartbeats, so the deadline also follows the ranks' own
  // clocks: the timekeeper's always, and the others' within the leeway.
  void OnRemaining(uint32_t rank, Duration remaining, Instant now);
  // The root's time has stood still, and the ranks' may not have.
  void OnResumed(Duration asleep, Instant now);

  // Asks the timekeeper for its time once the deadline has come.
  void Advance(Instant now);
  Instant next_wake() const { return probed_ ? kNever : at_; }

  Instant at() const { return at_; }
  // When the job times out: at the deadline, once a rank has confirmed that the time is up. Until
  // then this is kNever, unless no rank is connected any more.
  Instant expiry() const;

 private:
  // After a suspension: by `time`, and by more if the deadline would be too near.
  void Postpone(Instant::duration time, Instant now);
  // A rank has shown that the time is up. Ranks that have yet to resume may still hold the job.
  void Expire(Instant now);
  void SpendLeeway(Duration time, Instant now);
  void Move(Instant::duration time, Instant now);
  void Set(Instant at);
  void Announce(Instant now);

  const JobPhase& phase_;
  const diagnosis::Roster& roster_;
  const Attendance& attendance_;
  Effects& effects_;
  const std::function<void(Instant now)> announce_;
  const Instant gathered_;

  Instant at_ = kNever;
  // These two are for the present value of at_.
  bool probed_ = false;
  bool expired_ = false;
  bool extended_ = false;
  // The earliest and the latest of the ranks' own deadlines.
  Instant earliest_ = kNever;
  Instant latest_;
  // The rank that arrived last. Earlier ranks are not told when an arrival shortens the deadline.
  uint32_t timekeeper_ = 0;
  Instant heard_;
  Instant resumed_ = Instant::min();  // When the job was last seen to resume.
  Duration leeway_ = timeouts::kResumptionSpread;
  Duration unannounced_sleep_{0};
};

}  // namespace muster::root
