// The observer's times. They count only while the observer itself runs.
#pragma once

#include "proto/wire/timeouts.h"

namespace muster::observer {

// How often an observer reads its ranks' journals.
inline constexpr Duration kTick{100};
// A call that has been needed this long without any progress is a wait that diagnosis follows.
inline constexpr Duration kStalled{1000};
// How long the root waits for the answers to a poll.
constexpr Duration PollRound(size_t ranks) { return Duration(750) + timeouts::ProbeRound(ranks); }
// How often the root inspects a job unasked, which must leave it idle most of the time.
constexpr Duration InspectionPeriod(size_t ranks) {
  return Duration(1000 + static_cast<int64_t>(ranks) / 5);
}
// Calls that differ name nobody for this long, while members that could tip the majority are still
// to make theirs. A job that is stuck or has ended does not wait.
inline constexpr Duration kVotePatience{5000};
// Nobody may ask before the job is cancelled, so a wait this long has its stragglers' stacks taken.
inline constexpr Duration kUnaskedStacks{10'000};
// A process gets this long to write its stack itself, and then this long once it is forced to.
inline constexpr Duration kStackAsked{500};
inline constexpr Duration kStackForced{200};
// After a rank has died, the root waits this long to see how its peers fare.
inline constexpr Duration kAftershock{300};
// An observer whose ranks have all gone stays this long, so that the root can still question it.
inline constexpr Duration kLinger{1500};

// The root gathers joins for this long before it names its heirs.
inline constexpr Duration kAnnouncementDelay{300};
// A root that has sent nothing for this long is frozen or cut off.
constexpr Duration RootSilence(size_t ranks) {
  return InspectionPeriod(ranks) + 3 * PollRound(ranks);
}
// An heir takes over after this long without a root. The heirs before it must have had time to do
// so, and this one to dial them all.
constexpr Duration HeirsTurn(size_t heirs_before) {
  return timeouts::kRootless + 2 * timeouts::kPeerDial * static_cast<int64_t>(heirs_before);
}

// A call that all members have entered may be moving, which the observer cannot see. It counts as
// stalled in its transport only after these times, and the time for its elements at a slow rate.
inline constexpr Duration kHostCallPatience{3000};
inline constexpr Duration kDeviceCallPatience{10'000};
inline constexpr int64_t kSlowElementsPerMs = 1000;

static_assert(kStalled < timeouts::kStuck, "the root must look once before a job counts as stuck");
static_assert(kStackAsked + kStackForced + 2 * kTick < PollRound(0),
              "a forced stack must come within the round");
static_assert(kAftershock + PollRound(0) < kLinger, "the root must be able to finish its report");

}  // namespace muster::observer
