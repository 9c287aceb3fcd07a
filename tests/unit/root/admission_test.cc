// Which job a hello, an exit or a query belongs to, and which hellos are refused.

#include "tests/unit/root/story.h"

namespace muster::root {
namespace {

TEST_F(Story, ARelaunchIsNotTakenForALatecomer) {
  Join(0, 2);
  Advance(40s);
  const auto once_missing = Join(1, 2);
  Join(0, 2);
  Advance(2s);
  EXPECT_EQ(Outcome(once_missing), "");
  EXPECT_EQ(Heard(once_missing, v1::Frame::kWelcome).welcome().attempt(), 2U);
  EXPECT_EQ(TableOf(once_missing).size(), 2U);
}

TEST_F(Story, TheFirstArrivalIsNotTakenForTheTruth) {
  const auto odd = Join(3, 5);
  for (const uint32_t rank : {0, 1, 2}) Join(rank, 4);
  EXPECT_EQ(Outcome(odd), "size_mismatch 3 observed");
}

TEST_F(Story, ATieBlamesNobodyForCertain) {
  const auto first = Join(0, 4);
  Join(1, 5);
  Advance(2s);
  EXPECT_EQ(Outcome(first), "size_mismatch 0-1 unknown");
}

TEST_F(Story, ANewerAttemptEndsAnOlderOne) {
  const auto attempt = [](uint32_t n) {
    return [n](v1::Hello& h) { h.mutable_identity()->set_attempt(n); };
  };
  const auto old = Join(0, 2, attempt(1));
  const auto fresh = Join(0, 2, attempt(2));
  EXPECT_EQ(Outcome(old), "stale_attempt 0 observed");
  EXPECT_EQ(Outcome(Join(1, 2, attempt(1))), "stale_attempt 1 observed");
  Join(1, 2, attempt(2));
  EXPECT_EQ(TableOf(fresh).size(), 2U);
}

TEST_F(Story, KeysKeepJobsOfOneNameApart) {
  const auto mine = Join(0, 2, {}, "mine");
  Join(0, 2, {}, "theirs");
  Advance(2s);
  EXPECT_EQ(Outcome(mine), "");
  EXPECT_EQ(Outcome(Join(0, 2, {}, "a third")), "resource_limit 0 observed");
  EXPECT_EQ(Ask(v1::Query::RANKS, {}).error(), v1::Answer::DENIED);
  EXPECT_EQ(Ask(v1::Query::RANKS, {.local = true}).error(), v1::Answer::NONE);
  EXPECT_EQ(Ask(v1::Query::ABORT, {.local = true}).error(), v1::Answer::DENIED);
  Ask(v1::Query::ABORT, {.key = "theirs"});
  EXPECT_EQ(Outcome(mine + 1), "aborted  observed");
  EXPECT_EQ(Outcome(mine), "");
}

TEST_F(Story, AHelloPastALimitIsRefused) {
  EXPECT_EQ(Outcome(Join(0, config::kMaxWorldSize + 1)), "resource_limit 0 observed");
  EXPECT_EQ(Outcome(Join(2, 2)), "resource_limit 2 observed");
  EXPECT_EQ(Outcome(Join(0, 2, [](v1::Hello& h) { h.set_host(std::string(256, 'h')); })),
            "resource_limit 0 observed");
  EXPECT_EQ(Outcome(Join(0, config::kMaxWorldSize)), "");
}

TEST_F(Story, AnExitThatFailedOneAttemptSparesTheNext) {
  const auto first = Join(0, 2);
  ExitBeforeJoining(1);
  EXPECT_EQ(Outcome(first), "exited 1 observed");
  const auto again = Join(0, 2);
  Join(1, 2);
  EXPECT_EQ(Outcome(again), "");
  EXPECT_EQ(TableOf(again).size(), 2);
}

TEST_F(Story, TheExitOfAProcessThatNeverJoinedSparesTheRankThatDid) {
  Form(2);
  ExitBeforeJoining(1);
  Advance(2s);
  EXPECT_EQ(Outcome(1), "");
}

TEST_F(Story, AfterARestartRanksMeetWhateverTheyWereToldOfTheAttempt) {
  const auto fresh = Join(0, 2);
  const auto returning = Join(1, 2, [](v1::Hello& hello) {
    hello.mutable_identity()->set_attempt(2);
    hello.set_attempt_is_counted(true);
  });
  EXPECT_EQ(Outcome(fresh), "");
  EXPECT_EQ(TableOf(returning).size(), 2);
}

TEST_F(Story, AHelloThatARelayHeldBackDoesNotDisplaceItsSuccessor) {
  const auto direct = Join(0, 2, [](v1::Hello& hello) { hello.set_dial(2); });
  const auto relay = Join(0, 2, [&](v1::Hello& hello) {
    hello.set_incarnation(direct);
    hello.set_relayed(true);
    hello.set_dial(1);
  });
  v1::Frame closed;
  closed.mutable_stream_closed();
  Say(relay, closed);
  Advance(2s);
  EXPECT_EQ(Outcome(direct), "");
}

TEST_F(Story, AHelloThatIsNotAdmittedStartsNoJob) {
  const auto connection = Join(0, 2);
  v1::Frame frame = HelloFrame(0, 2, 99);
  frame.mutable_hello()->mutable_identity()->set_job("other");
  On(event::Received{{connection, 2}, frame});
  EXPECT_EQ(Ask(v1::Query::JOBS).reports_size(), 1);
}

TEST_F(Story, AQueryMeansTheAskersOwnJobOrElseNotTheStray) {
  Join(0, 3, {}, "right");
  Join(1, 3, {}, "right");
  Join(2, 3, {}, "mistyped");
  EXPECT_EQ(Ask(v1::Query::RANKS, {.key = "right", .local = true}).reports(0).joined(), 2);
  EXPECT_EQ(Ask(v1::Query::RANKS).reports(0).joined(), 2);
  EXPECT_EQ(Ask(v1::Query::RANKS, {.key = "mistyped", .local = true}).reports(0).joined(), 1);
}

TEST_F(Story, ALaterInitIsToldWhoHoldsTheRootBeforeThatRankHasJoined) {
  Join(0, 2, [](v1::Hello& hello) { hello.set_holds_root(true); });
  const auto later = Join(1, 2, [](v1::Hello& hello) { hello.mutable_identity()->set_init("2"); });
  EXPECT_EQ(Heard(later, v1::Frame::kWelcome).welcome().root_rank(), "0");
}

}  // namespace
}  // namespace muster::root
