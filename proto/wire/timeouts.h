// The protocol's timeouts. Ranks, relays and roots each wait for the others, so most of these times
// must outlast another one; the static_asserts say which, and why. Every release must be able to
// work with every other, so treat the values as part of the wire.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>

#include "config/limits.h"
#include "proto/wire/clock.h"

namespace muster::timeouts {

// Time awake. Every time below counts only while the one who waits is running; see net::Loop::now.

// An event loop reads its clock at least this often.
inline constexpr Duration kClockTick{250};
// A longer gap between two readings means that the loop was suspended or starved...
inline constexpr Duration kLongestGap{400};
// ...and counts for only this much, which is enough for a loop that is always late to get on.
inline constexpr Duration kGapCharge{20};

static_assert(kGapCharge < kClockTick && kClockTick < kLongestGap,
              "a tick that is a little late must not be taken for a suspension");

// Heartbeats.

inline constexpr Duration kHeartbeatPeriod{1000};
// A relay tells the root that a rank is silent after this long without the rank's heartbeat.
inline constexpr Duration kRelayedSilence{1500};
// The root counts a connection as silent after this long without a frame.
inline constexpr Duration kSilence{2000};
// A rank dials the root directly if its relay takes this long to answer a request...
inline constexpr Duration kRelayAnswer{200};
// ...or has let this many heartbeats pass without an echo.
inline constexpr int kMaxUnansweredBeats = 3;
// Within kRecovery of an init's deadline, a rank beats this often and lets no heartbeat pass, so
// that it is past a frozen relay before the root gives its verdict and ends.
inline constexpr Duration kHurriedHeartbeatPeriod = kRelayAnswer;
// A rank whose connection or relay has failed is back at the root within this time. Until then, the
// root does not take the silence for the rank's own.
inline constexpr Duration kRecovery{5000};

static_assert((kMaxUnansweredBeats + 1) * kHeartbeatPeriod < kRecovery,
              "a rank must have time to get past a frozen relay before it is blamed");
static_assert(kHeartbeatPeriod < kRelayedSilence && kRelayedSilence < kSilence,
              "a heartbeat that is a little late must not make a rank silent");

// Forming a communicator.

// After the root has sent the table, the ranks have at least this long to connect their rings.
inline constexpr Duration kLinkingAllowance{15'000};
// A rank waits this long past the root's deadline, so that it fails with the root's verdict.
inline constexpr Duration kDeadlineGrace{3000};
// Ranks are not all suspended and resumed at once. Between two suspensions of a job, its root moves
// the deadline by at most this much for ranks that are out of step, since in a large job some rank
// may always be starved.
inline constexpr Duration kResumptionSpread{5000};
// After two hellos conflict, the root waits this long for more ranks, to see who is the majority.
inline constexpr Duration kConflictWindow{1000};
// The root lets a job gather for this long, even if its first rank has almost no time left. By then
// the ranks that were waiting for the root have dialed again.
inline constexpr Duration kGathering{1200};
// The root fails an init in which it has seen a link carry nothing for this long.
inline constexpr Duration kDeadLink{8000};

static_assert(kDeadLink < kLinkingAllowance,
              "a dead link must be named before the deadline blames every rank that is not ready");

// Losing a rank.

// The root waits this long for a rank to come back after its connection has closed, as it does
// when a process ends; and after it was reset, which may also be the network's doing.
inline constexpr Duration kCloseGrace{50};
inline constexpr Duration kResetGrace{1000};
// The root gives up a running job to which no rank has been connected for this long.
inline constexpr Duration kAbandonment{60'000};
// One try at dialing another rank.
inline constexpr Duration kPeerDial{2500};
// A rank reports a link as down after the peer has refused it, or not replied, for this long.
inline constexpr Duration kRefusedPatience{3000};
inline constexpr Duration kNoReplyPatience{5000};

static_assert(kCloseGrace < kResetGrace && kResetGrace < kRefusedPatience,
              "the root must name a dead rank before its peers blame their links to it");
static_assert(kPeerDial < kNoReplyPatience && kNoReplyPatience < kDeadLink,
              "a dialer tries twice, and its error says more than the root's inference");

// Explaining a stall.

// How often a rank looks at its calls' progress.
inline constexpr Duration kWatchPeriod{200};
// A call that has not moved for this long is stalled, and its rank tells the root.
inline constexpr Duration kStalled{400};
// A message that has not arrived this long after the root has learnt of it shows a link to be down.
inline constexpr Duration kDelivery{200};
// Stalled transfers that wait only for each other are a deadlock after this long.
inline constexpr Duration kDeadlocked{1000};
// A job with a call that has been stalled this long is stuck.
inline constexpr Duration kStuck{2000};
// A job that has been stuck this long gets a warning in the log. Healthy jobs are often stuck for
// less, as while one rank writes a checkpoint.
inline constexpr Duration kLongStall{10'000};
// The report on a healthy job is published again this often, and without that for kOverdue, a
// reader on another host takes the job to have ended.
inline constexpr Duration kRepublish{60'000};
inline constexpr Duration kOverdue = 10 * kRepublish;

static_assert(kWatchPeriod < kClockTick, "a rank that looks at its calls needs no tick besides");
static_assert(kWatchPeriod < kStalled && kStalled < kDeadlocked && kDeadlocked < kStuck,
              "a stall must be seen twice, and a deadlock named before a straggler is");

// The root's time for handling one rank's answer to a probe.
inline constexpr std::chrono::microseconds kProbeCostPerRank{5};
// How long the root waits for the ranks to answer a probe.
constexpr Duration ProbeRound(size_t ranks) {
  return Duration(250) +
         std::chrono::ceil<Duration>(kProbeCostPerRank * static_cast<int64_t>(ranks));
}
// A rank gives daemons this long to testify, and the root waits this long for the rank's reply.
inline constexpr Duration kTestimony{500};
inline constexpr Duration kInquiry{650};
// After a mismatch, the root waits this long for more ranks to enter the call, to see who is the
// majority.
inline constexpr Duration kMajorityWindow{700};

// The longest that the root needs to answer a Trouble. A timeout takes a round and an inquiry. A
// mismatch waits for the majority, or for the round that is under way, and takes one more round.
constexpr Duration RootVerdict(size_t ranks) {
  return std::max({kInquiry, kMajorityWindow, ProbeRound(ranks)}) + ProbeRound(ranks);
}
// A rank waits this much longer than the root says that it needs, and then decides by itself.
inline constexpr Duration kVerdictSlack{850};
// The last part of that wait, in which the rank asks the daemon of a root that has said nothing.
inline constexpr Duration kRootInquiry{800};
// Without a root, a rank waits this long for a neighbour's verdict before it decides by itself.
inline constexpr Duration kNeighbourVerdict{300};

static_assert(kTestimony < kInquiry, "the root must outwait the rank that asks for it");
static_assert(kWatchPeriod + kTestimony < kRootInquiry && kRootInquiry < kVerdictSlack,
              "a rank asks about the root only after the root's time is up, and hears the answer");
static_assert(ProbeRound(config::kMaxWorldSize) + kInquiry <= RootVerdict(config::kMaxWorldSize),
              "the root's verdict must come in time in the largest job");
static_assert(kHeartbeatPeriod + kInquiry < kDeadlineGrace,
              "the root's inquiry at the deadline must end before the ranks give up");

// Losing the root.

// A rank looks for a deputy after this long without a root, and again as often.
inline constexpr Duration kRootless{1000};
// A rank that is asked for a deputy gets this long to answer, and then the next rank is asked.
inline constexpr Duration kDeputyAnswer{1000};
// A deputy pauses this long between two summonses.
inline constexpr Duration kSummonsPause{500};

// Leaving.

// For this long after a communicator has failed, ranks that leave or exit are taken to do so
// because of that failure.
inline constexpr Duration kAftermath{30'000};

// A rank that leaves a communicator waits this long for the root to confirm its last calls, and
// the root keeps trying to confirm them for this long.
inline constexpr Duration kFarewellWait{900};
inline constexpr Duration kFarewellWindow{1000};
// A rank whose init has failed waits this long for the root to pass the failure on.
inline constexpr Duration kFailureHandover{250};
// A rank waits this long for its host's daemon to take the report of a failure.
inline constexpr Duration kReportHandover{100};
// A process that holds a root waits this long for the job's last report to be written.
inline constexpr Duration kReportWrite{500};
// The exit handler waits this long for all of that.
inline constexpr Duration kExit{2000};

static_assert(kFarewellWait < kFarewellWindow, "the root must try for as long as the rank waits");
static_assert(kFarewellWait + kFailureHandover + kReportHandover < kExit,
              "a process must not end before its goodbyes have been said");

}  // namespace muster::timeouts
