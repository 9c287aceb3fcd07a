// When the deadline for joining comes, also after suspensions, and who is named then.

#include "tests/unit/root/story.h"

namespace muster::root {
namespace {

TEST_F(Story, TheDeadlineNamesTheMissingAndALatecomerIsToldByHowMuch) {
  const auto first = Join(0, 3);
  const auto last = Join(2, 3);
  Advance(30s);
  EXPECT_EQ(Outcome(first), "");
  EXPECT_TRUE(Heard(last, v1::Frame::kProbe).has_probe());
  Tell(last, 0s);
  Advance(2s);
  EXPECT_EQ(Outcome(first), "never_connected 1 observed");
  EXPECT_THAT(log_, HasSubstr("connected ranks: 0,2; missing ranks: 1"));
  const auto late = Join(1, 3);
  Advance(2s);
  EXPECT_EQ(Outcome(late), "late 1 observed");
  EXPECT_THAT(Heard(late, v1::Frame::kRefusal).refusal().finding().detail(), HasSubstr("3s after"));
}

TEST_F(Story, AnExtensionHoldsAgainstLaterHellos) {
  const auto first = Join(0, 3);
  Ask(v1::Query::EXTEND);
  EXPECT_EQ(Heard(first, v1::Frame::kWelcome).welcome().remaining_ms(), 90'000U);
  Join(1, 3);
  Advance(80s);
  EXPECT_EQ(Outcome(first), "");
}

TEST_F(Story, ARootThatWasSuspendedTellsTheRanksItsDeadlineAgain) {
  const auto first = Join(0, 2);
  Advance(10s);
  On(event::Resumed{5s});
  EXPECT_EQ(Heard(first, v1::Frame::kWelcome).welcome().remaining_ms(), 20'000);
}

TEST_F(Story, TheDeadlineStandsStillWhileNoRankIsHeard) {
  const auto first = Join(0, 3);
  Join(2, 3);
  Advance(10s);
  now_ += 1h;
  On(event::Woken{});
  Advance(19s);
  EXPECT_EQ(Outcome(first), "");
  Advance(2s + timeouts::kRelayedSilence + timeouts::kInquiry);  // No rank answers the probe.
  EXPECT_EQ(Outcome(first), "never_connected 1 observed");
}

// Ranks 0 and 2 of 3 have 30 s to join. Rank 2 has arrived last.
class ShortSuspension : public Story {
 protected:
  Duration Announced() {
    return Duration(Heard(first_, v1::Frame::kWelcome).welcome().remaining_ms());
  }

  const ConnectionId first_ = Join(0, 3);
  const ConnectionId timekeeper_ = Join(2, 3);
};

TEST_F(ShortSuspension, MovesTheDeadlineOnceHoweverManyRanksTellOfIt) {
  Advance(10s);
  for (const ConnectionId id : {first_, timekeeper_, timekeeper_}) Tell(id, 21s);
  EXPECT_EQ(Announced(), 21s);
  Advance(21s);
  EXPECT_EQ(Outcome(first_), "");
  Tell(timekeeper_, 0s);
  Advance(timeouts::kInquiry);
  EXPECT_EQ(Outcome(first_), "never_connected 1 observed");
}

TEST_F(ShortSuspension, IsNotAddedToAGapInTheHeartbeats) {
  Advance(10s);
  now_ += 2s;
  Tell(timekeeper_, 20s);
  EXPECT_EQ(Announced(), 20s);
}

TEST_F(ShortSuspension, MayHoldTheDeadlineThoughARelayStillBeatsAndAnotherRankResumesFirst) {
  Advance(31s);
  Tell(first_, 1s);
  Advance(900ms);
  Tell(timekeeper_, 1s);
  Advance(900ms);
  Join(1, 3);
  EXPECT_EQ(Outcome(first_), "");
  EXPECT_EQ(TableOf(first_).size(), 3);
}

TEST_F(ShortSuspension, OfOtherRanksThanTheTimekeeperMovesTheDeadlineOnlySoFar) {
  Advance(10s);
  Tell(first_, 22s);
  EXPECT_EQ(Announced(), 22s);
  for (int i = 0; i < 3; ++i) Tell(first_, 10min);
  EXPECT_EQ(Announced(), 20s + timeouts::kResumptionSpread);
  Tell(timekeeper_, Announced());
  Tell(first_, 10min);
  EXPECT_EQ(Announced(), 20s + 2 * timeouts::kResumptionSpread);
}

TEST_F(ShortSuspension, WaitsForARankThatResumesLaterButNotForGood) {
  Advance(29s);
  now_ += 3s;
  Tell(timekeeper_, 1s);
  const Instant resumed = now_;
  for (; Outcome(timekeeper_).empty() && now_ < resumed + 1min; now_ += 100ms)
    Tell(timekeeper_, 0s);
  EXPECT_GE(now_ - resumed, timeouts::kResumptionSpread);
  EXPECT_LE(now_ - resumed, timeouts::kResumptionSpread + 2s);
}

TEST_F(ShortSuspension, WaitsForATimekeeperThatResumesLaterButNotForGood) {
  Advance(29s);
  Tell(first_, 2500ms);
  const Instant resumed = now_;
  for (; Outcome(first_).empty() && now_ < resumed + 1min; now_ += 100ms) Tell(first_, 0s);
  EXPECT_GE(now_ - resumed, timeouts::kResumptionSpread);
  EXPECT_LE(now_ - resumed, timeouts::kResumptionSpread + 2s);
}

TEST_F(Story, ARankThatGaveUpOnAFrozenRootIsNoSuspect) {
  const auto first = Join(0, 3);
  v1::Frame frame;
  *frame.mutable_trouble()->mutable_finding() =
      proto::MakeFinding(proto::Cause::kRootUnreachable, proto::RankSet::Of({2}), "observed", "");
  Say(Join(2, 3), frame);
  EXPECT_EQ(Outcome(first), "root_unreachable  observed");
}

TEST_F(Story, AFirstRankWithNoTimeLeftDoesNotGetThoseBlamedThatAreAboutToDialAgain) {
  const auto first = Join(0, 3);
  Join(1, 3, [](v1::Hello& hello) { hello.set_remaining_ms(0); });
  Advance(1s);
  Join(2, 3);
  EXPECT_EQ(Outcome(first), "");
  EXPECT_EQ(TableOf(first).size(), 3);
}

}  // namespace
}  // namespace muster::root
