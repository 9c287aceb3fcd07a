#include "daemon/root/core/join_deadline.h"

#include <algorithm>
#include <utility>

namespace muster::root {

JoinDeadline::JoinDeadline(const JobPhase& phase, const diagnosis::Roster& roster,
                           const Attendance& attendance, Effects& effects,
                           std::function<void(Instant now)> announce, Instant now)
    : phase_(phase),
      roster_(roster),
      attendance_(attendance),
      effects_(effects),
      announce_(std::move(announce)),
      gathered_(now + timeouts::kGathering),
      heard_(now) {}

void JoinDeadline::OnArrival(const v1::Hello& hello, Instant now) {
  timekeeper_ = hello.rank();
  if (extended_ || phase_ != JobPhase::kJoining) return;
  const Instant own = now + BoundedDuration(hello.remaining_ms());
  earliest_ = std::min(earliest_, own);
  latest_ = std::max(latest_, own);
  const Instant before = at_;
  Set(std::max(earliest_, std::min(latest_, gathered_)));
  if (at_ > before) Announce(now);
}

void JoinDeadline::OnTableSent(Instant now) {
  Set(std::max(at_, now + timeouts::kLinkingAllowance));
}

void JoinDeadline::Extend(Duration time, Instant now) {
  Set(at_ + time);
  extended_ = true;
  Announce(now);
}

void JoinDeadline::OnRankHeard(Instant now) {
  const auto silence = now - std::exchange(heard_, now);
  if (phase_ == JobPhase::kRunning || silence < timeouts::kRelayedSilence) return;
  Postpone(silence, now);
}

void JoinDeadline::OnHeartbeat(ConnectionId connection, Instant now) {
  OnRankHeard(now);
  if (phase_ == JobPhase::kRunning || !probed_ || expired_) return;
  // The rank that keeps the time has not answered. A heartbeat cannot stand in for that answer at
  // once, since a relay goes on beating for ranks that have just been suspended.
  if (now - at_ >= timeouts::kRelayedSilence) {
    Expire(now);
  } else {
    effects_.sends.push_back({{connection, proto::kAllStreams}, ProbeFrame()});
  }
}

void JoinDeadline::OnRemaining(uint32_t rank, Duration remaining, Instant now) {
  if (phase_ == JobPhase::kRunning) return;
  // A smaller difference may be only the time that the frames have taken.
  const Duration tolerance = timeouts::ProbeRound(attendance_.ranks());
  const bool has_longer = now + remaining - std::max(at_, now) > tolerance;
  // Before the table and the deadline, a rank sends its time only when it resumes. Another rank may
  // have told of the same suspension first, at the cost of leeway.
  if (rank == timekeeper_ && phase_ == JobPhase::kJoining && remaining > tolerance) {
    resumed_ = now;
    leeway_ = timeouts::kResumptionSpread;
  }
  if (has_longer && rank == timekeeper_) {
    Move(now + remaining - at_, now);
  } else if (has_longer && leeway_ > Duration(0)) {
    resumed_ = now;  // The timekeeper itself may be among the ranks that have yet to resume.
    SpendLeeway(Between(at_, now + remaining), now);
  } else if (at_ <= now && !expired_) {
    Expire(now);
  }
}

void JoinDeadline::Expire(Instant now) {
  const auto is_silent = [&](const auto& each) { return attendance_.Silent(each.first, now); };
  if (now < resumed_ + timeouts::kResumptionSpread && leeway_ > Duration(0) &&
      std::ranges::any_of(roster_.members(), is_silent)) {
    SpendLeeway(Between(at_, now + timeouts::kHeartbeatPeriod), now);
  } else {
    expired_ = true;
  }
}

void JoinDeadline::SpendLeeway(Duration time, Instant now) {
  time = std::min(time, leeway_);
  leeway_ -= time;
  Move(time, now);
}

void JoinDeadline::OnResumed(Duration asleep, Instant now) {
  // The ranks' grace covers a short sleep. And in a large job, a broadcast keeps the root so busy
  // that it looks like one.
  unannounced_sleep_ += asleep;
  if (unannounced_sleep_ < 4 * timeouts::ProbeRound(attendance_.ranks())) return;
  asleep < timeouts::kRelayedSilence ? Announce(now) : Postpone({}, now);
}

void JoinDeadline::Postpone(Instant::duration time, Instant now) {
  resumed_ = now;
  // Ranks do not all resume at once, and a relay calls them silent until its next heartbeat.
  Move(std::max<Instant::duration>(time, now + timeouts::kSilence - at_), now);
}

void JoinDeadline::Move(Instant::duration time, Instant now) {
  earliest_ += time;
  latest_ += time;
  Set(at_ + time);
  Announce(now);
}

void JoinDeadline::Set(Instant at) {
  if (std::exchange(at_, at) == at) return;
  probed_ = false;
  expired_ = false;
}

void JoinDeadline::Announce(Instant now) {
  unannounced_sleep_ = {};
  announce_(now);
}

void JoinDeadline::Advance(Instant now) {
  if (phase_ != JobPhase::kRunning && at_ <= now && !std::exchange(probed_, true))
    attendance_.Send(timekeeper_, ProbeFrame(), effects_);
}

Instant JoinDeadline::expiry() const {
  if (expired_) return at_;
  // Suspended ranks whose relay has restarted cannot come back before they resume.
  return attendance_.ranks() == 0 ? std::max(at_, heard_ + timeouts::kAbandonment) : kNever;
}

}  // namespace muster::root
