// A rank on its way to the go: its root, its relay, its deadline, and the init before.

#include "proto/wire/timeouts.h"
#include "tests/unit/client/story.h"

namespace muster::client {
namespace {

TEST_F(Rank, TellsTheRootOnceOfADaemonThatAnswersAfterTheWelcome) {
  Start();
  Welcome();
  On(event::DaemonFound{29701});
  On(event::DaemonFound{29701});
  ASSERT_EQ(Sent(Root(), v1::Frame::kCheckedIn).size(), 1);
  EXPECT_EQ(Sent(Root(), v1::Frame::kCheckedIn)[0].checked_in().port(), 29701);
}

TEST_F(Rank, KeepsTheNewsOfADaemonUntilTheRootHasTakenTheHello) {
  Start();
  On(event::Dialed{.connection = Root(), .address = "addr"});
  On(event::DaemonFound{29701});
  EXPECT_TRUE(Sent(Root(), v1::Frame::kCheckedIn).empty());
  v1::Frame frame;
  frame.mutable_welcome()->set_remaining_ms(10'000);
  Receive(Root(), frame);
  EXPECT_EQ(Sent(Root(), v1::Frame::kCheckedIn).size(), 1);
}

TEST_F(Rank, NamesADaemonThatAnswersInTimeOnlyInTheHello) {
  Start();
  On(event::DaemonFound{29701});
  Welcome();
  EXPECT_EQ(Sent(Root(), v1::Frame::kHello).at(0).hello().profile().daemon_port(), 29701);
  EXPECT_TRUE(Sent(Root(), v1::Frame::kCheckedIn).empty());
}

TEST_F(Rank, DialsUntilItsDeadlineAndThenTimesOut) {
  Start();
  for (size_t dials = 0; now_ < Instant(29s); Advance(100ms)) {
    if (std::exchange(dials, All<effect::DialRoot>().size()) != dials) RefuseDial();
  }
  EXPECT_EQ(Outcome(kJoin), "pending");
  EXPECT_THAT(All<effect::DialRoot>().size(), testing::AllOf(testing::Gt(30), testing::Lt(150)));
  Advance(1s);
  EXPECT_EQ(Outcome(kJoin), "root_unreachable 1 observed");
  EXPECT_EQ(StatusOf(*Result(kJoin)), MUSTER_TIMEOUT);
}

TEST_F(Rank, OutwaitsTheRootsDeadlineByAGrace) {
  welcome_.set_remaining_ms(60'000);
  Start();
  Welcome();
  Advance(62s);
  EXPECT_EQ(Outcome(kJoin), "pending");
  Advance(1s);
  EXPECT_EQ(Outcome(kJoin), "root_unreachable 1 observed");
}

TEST_F(Rank, BeatsAtOnceWhenItResumes) {
  Form();
  On(event::Resumed{});
  EXPECT_EQ(Sent(Root(), v1::Frame::kHeartbeat).size(), 1);
}

TEST_F(Rank, TellsTheRootItsTimeLeftWhenItResumesInAJoin) {
  welcome_.set_remaining_ms(60'000);
  Start();
  Welcome();
  Advance(10s);
  On(event::Resumed{});
  EXPECT_EQ(Sent(Root(), v1::Frame::kProgress).at(0).progress().remaining_ms(), 50'000);
}

TEST_F(Rank, TellsTheRootItsTimeLeftAfterAReconnectBeforeAWelcomeCanReplaceIt) {
  welcome_.set_remaining_ms(60'000);
  Start();
  Welcome();
  EXPECT_TRUE(Sent(Root(), v1::Frame::kProgress).empty());
  Advance(59s);
  On(event::Closed{Root()});
  On(event::Dialed{.connection = Root(), .address = "addr"});
  EXPECT_EQ(Sent(Root(), v1::Frame::kProgress).at(0).progress().remaining_ms(), 1000);
}

TEST_F(Rank, WaitsLongerForARootThatMayResumeLaterButNotForGood) {
  welcome_.set_remaining_ms(60'000);
  Start();
  Welcome();
  Advance(59s);
  for (; Outcome(kJoin) == "pending" && now_ < Instant(2min); Advance(500ms)) On(event::Resumed{});
  EXPECT_EQ(now_, Instant(61s + timeouts::kResumptionSpread));
}

TEST_F(Rank, TellsAShrinksRootOfASurvivorThatTheInitBeforeSeesDie) {
  const auto before = std::make_shared<Hindsight>(Hindsight{.dead = {{0, "n0"}}});
  config_.predecessors = {{before}, {1, 2, 3, 4}};
  Start();
  Welcome();
  Advance(1s);
  EXPECT_EQ(Outcome(kJoin), "pending");
  before->dead[4] = "n2";
  Advance(1s);
  ASSERT_EQ(Sent(Root(), v1::Frame::kTrouble).size(), 1);
  v1::Frame verdict;
  *verdict.mutable_verdict()->mutable_report()->add_findings() =
      Sent(Root(), v1::Frame::kTrouble)[0].trouble().finding();
  Receive(Root(), verdict);
  EXPECT_EQ(Outcome(kJoin), "exited 3 observed");
}

// Rank 0 holds the root of a second init, and has welcomed this rank.
class LaterInit : public Rank {
 protected:
  void SetUp() override {
    for (const uint32_t rank : {0, 2})
      before_->watches[rank] = {"n0", [this, rank] { return ended_.contains(rank); }};
    before_->root_rank = 0;
    config_.root.hosted = false;
    config_.predecessors = {{before_}, {}};
    welcome_.set_root_rank("0");
    welcome_.set_remaining_ms(10'000);
    Start();
    Welcome();
  }

  const std::shared_ptr<Hindsight> before_ = std::make_shared<Hindsight>();
  std::set<uint32_t> ended_;
};

TEST_F(LaterInit, NamesAFrozenRootAndNotTheNeighbourThatGaveUpOnIt) {
  ended_ = {2};
  Advance(14s);
  EXPECT_EQ(Sent(Root(), v1::Frame::kTrouble).at(0).trouble().finding().ranks(), "2");
  EXPECT_EQ(Outcome(kJoin), "silent 0 likely");
}

TEST_F(LaterInit, NamesAFrozenRootAlsoIfTheInitBeforeSawThatNeighbourExit) {
  before_->dead[2] = "n0";
  Advance(14s);
  EXPECT_EQ(Outcome(kJoin), "silent 0 likely");
}

TEST_F(LaterInit, NamesADeadRootAtOnceAndNotTheNeighbourThatFollowedIt) {
  ended_ = {0, 2};
  Advance(1s);
  EXPECT_EQ(Outcome(kJoin), "exited 0 observed");
}

TEST_F(LaterInit, TellsOfADeathOnceOnEachConnection) {
  ended_ = {2};
  Advance(2s);
  EXPECT_EQ(Sent(Root(), v1::Frame::kTrouble).size(), 1);
  On(event::Closed{Root(), "reset"});
  Welcome();
  Advance(2s);
  EXPECT_EQ(Sent(Root(), v1::Frame::kTrouble).size(), 1);
}

TEST_F(Rank, NamesTheRankWhoseRootHasGone) {
  config_.root.hosted = false;
  welcome_.set_root_rank("0");
  Start();
  Welcome();
  On(event::Closed{Root(), "closed"});
  RefuseDial();
  EXPECT_EQ(Outcome(kJoin), "exited 0 observed");
}

TEST_F(Rank, GoesPastAFrozenRelayAndKeepsItOpenUntilWelcomed) {
  config_.has_relay = true;
  Form();
  const ConnectionId relay = Root();
  Advance(4s);
  ASSERT_NE(Root(), relay);
  EXPECT_FALSE(All<effect::DialRoot>().back().relay);
  EXPECT_TRUE(All<effect::Close>().empty());
  Welcome();
  EXPECT_EQ(Sent(Root(), v1::Frame::kHello).at(0).hello().phase(), v1::Hello::RUNNING);
  EXPECT_EQ(All<effect::Close>().at(0).connection, relay);
}

TEST_F(Rank, GoesPastARelayThatFreezesJustBeforeTheDeadlineWhileThereIsTime) {
  config_.has_relay = true;
  welcome_.set_remaining_ms(500);
  Start();
  Welcome();
  Advance(2s);
  EXPECT_FALSE(All<effect::DialRoot>().back().relay);
  EXPECT_EQ(Outcome(kJoin), "pending");
}

TEST_F(Rank, BehindAFrozenRelayDoubtsThatTheRootsRankWasTheFirstToEnd) {
  config_.has_relay = true;
  welcome_.set_root_rank("0");
  welcome_.set_remaining_ms(500);
  Start();
  Welcome();
  Advance(2s);
  RefuseDial();
  EXPECT_EQ(Outcome(kJoin), "exited 0 unknown");
}

TEST_F(Rank, UsesNoRelayThatItsDeadlineCouldNotOutwait) {
  config_.has_relay = true;
  config_.connect_timeout = 3s;
  Start();
  EXPECT_FALSE(All<effect::DialRoot>().back().relay);
}

TEST_F(Rank, LetsTheRootDecideWhenANeighboursVerdictOvertakesTheGo) {
  BecomeReady();
  Receive(successor_, Verdict(proto::Cause::kExited, 3, 0));
  EXPECT_EQ(Outcome(kGo), "pending");
  Go();
  EXPECT_EQ(Outcome(kGo), "ok");
  EXPECT_EQ(FailureOf(kWorld), "exited 3 observed");
}

TEST_F(Rank, SendsARingOrderThatIsTooLongForTheHello) {
  InitConfig init{.size = 5000, .root = config_.root};
  init.settings.ring_order.resize(init.size);
  std::iota(init.settings.ring_order.rbegin(), init.settings.ring_order.rend(), 0);
  config_ = RankConfigFor(init);
  Start(init.size);
  Welcome();
  EXPECT_LT(Sent(Root(), v1::Frame::kHello).at(0).ByteSizeLong(), 2000);
  EXPECT_THAT(Sent(Root(), v1::Frame::kRingOrder).at(0).ring_order().ranks(),
              testing::ElementsAreArray(init.settings.ring_order));
}

}  // namespace
}  // namespace muster::client
