// Whom the observer names while a job runs: stragglers, mismatches, cycles and slow ranks.

#include "tests/unit/observer/story.h"

namespace muster::observer {
namespace {

TEST_F(ThreeRanks, AStragglerIsNamedOnlyAfterALongWaitAndOnlyWhileItLasts) {
  const uint64_t first = job_.Enter(0, world_);
  const uint64_t second = job_.Enter(2, world_);
  EXPECT_EQ(After(job_, 1500ms), "running:");
  EXPECT_EQ(After(job_, 1s), "stuck: straggler 1");
  EXPECT_EQ(job_.Why().waiting(), "0,2");
  EXPECT_THAT(job_.Why().findings(0).hosts(), ElementsAre("n2"));
  job_.Complete({1}, world_);
  job_.Update(0, first, State::DONE);
  job_.Update(2, second, State::DONE);
  EXPECT_EQ(After(job_, 100ms), "running:");
  EXPECT_THAT(job_.deeds(), IsEmpty());
}

TEST_F(ThreeRanks, WaitsAreFollowedThroughGroupsAndTransfers) {
  job_.Enter(0, job_.Group("pair", {0, 1}));
  job_.Enter(1, world_, {.kind = Kind::RECV, .peer = 2});
  EXPECT_EQ(After(job_, 3s), "stuck: straggler 2");
}

TEST_F(ThreeRanks, ARankThatHasJustBeenReleasedIsNoStraggler) {
  job_.Enter(0, job_.Group("pair", {0, 1}));
  const uint64_t receive = job_.Enter(1, world_, {.kind = Kind::RECV, .peer = 2});
  job_.Pass(3s);
  job_.Complete({2}, world_, {.kind = Kind::SEND, .peer = 1});
  job_.Update(1, receive, State::DONE);
  EXPECT_EQ(Verdict(job_.Why()), "running:");
}

TEST_F(ThreeRanks, ARankThatIsBusyWithCallsOfItsOwnIsAStraggler) {
  const uint32_t alone = job_.Group("alone", {0});
  for (const int rank : {1, 2}) job_.Enter(rank, world_);
  for (int step = 0; step < 30; ++step) {
    job_.Complete({0}, alone);
    job_.Pass(100ms);
  }
  EXPECT_EQ(Verdict(job_.Why()), "stuck: straggler 0");
}

TEST_F(ThreeRanks, CallsThatNobodyWaitsForAreNoStall) {
  job_.Enter(0, world_, {.kind = Kind::RECV, .peer = 1, .state = State::POSTED});
  job_.Enter(1, world_, {.state = State::POSTED});
  job_.Enter(2, world_, {.kind = Kind::RECV, .peer = -1});
  EXPECT_EQ(After(job_, 20s), "running:");
}

TEST_F(ThreeRanks, AListeningThreadIsNoStallWhileTheMainThreadGetsOn) {
  job_.Enter(0, world_, {.kind = Kind::RECV, .peer = 1, .thread = 7});
  for (int step = 0; step < 10; ++step) {
    job_.Complete(kAll, world_);
    job_.Pass(500ms);
  }
  EXPECT_EQ(Verdict(job_.Why()), "running:");
}

TEST_F(ThreeRanks, TheMinorityOfAMismatchIsNamedWithEachCampsLine) {
  job_.Enter(0, world_, {.kind = Kind::BARRIER, .op = "", .site = "train.py:9 in save"});
  for (const int rank : {1, 2}) job_.Enter(rank, world_);
  EXPECT_EQ(After(job_, 3s), "stuck: collective_mismatch 0");
  EXPECT_THAT(Text(job_.Why()), HasSubstr("train.py:9 in save"));
  EXPECT_THAT(Text(job_.Why()),
              HasSubstr("ranks 1-2  all_reduce(count=8, float32, sum) at train.py:1"));
}

TEST_F(ThreeRanks, OneWrongOperatorAmongThousandsOfCallsIsFoundUnaskedAndHidesNoLaterHang) {
  for (int call = 0; call < 5000; ++call) {
    job_.Complete({0, 1}, world_);
    job_.Complete({2}, world_, {.op = call == 1234 ? "max" : "sum"});
  }
  job_.Pass(1500ms);
  EXPECT_THAT(job_.deeds(), ElementsAre("notice"));
  EXPECT_EQ(Verdict(job_.Why()), "running: collective_mismatch 2");
  EXPECT_THAT(Text(job_.Why()), HasSubstr("collective 1236"));
  for (const int rank : {0, 1, 2}) job_.Enter(rank, world_, {.count = rank == 1 ? 9 : 8});
  EXPECT_EQ(After(job_, 3s), "stuck: collective_mismatch 1 collective_mismatch 2");
}

class TwoOfThreeDiffer : public ThreeRanks {
 protected:
  void SetUp() override {
    ThreeRanks::SetUp();
    job_.Complete({1}, world_, {.op = "max"});
    job_.Complete({2}, world_);
  }
};

TEST_F(TwoOfThreeDiffer, NobodyIsNamedUntilTheThirdHasMadeItsCall) {
  EXPECT_EQ(After(job_, 1500ms), "running:");
  EXPECT_THAT(job_.Why().not_checked(), ElementsAre(HasSubstr("whose call is wrong")));
  job_.Complete({0}, world_);
  EXPECT_EQ(After(job_, 100ms), "running: collective_mismatch 1");
  EXPECT_EQ(job_.Why().findings(0).confidence(), "observed");
  EXPECT_THAT(job_.Why().not_checked(), IsEmpty());
  for (const v1::Bulletin& bulletin : job_.published()) {
    EXPECT_THAT(Verdict(bulletin.report()), testing::Not(HasSubstr("2")));
  }
}

TEST_F(TwoOfThreeDiffer, AThirdThatDoesNotComeHidesNothing) {
  EXPECT_EQ(After(job_, 7s), "running: collective_mismatch 1-2");
  EXPECT_EQ(job_.Why().findings(0).confidence(), "unknown");
}

TEST_F(TwoOfThreeDiffer, TheEndOfTheJobClosesTheVote) {
  for (const int rank : kAll) job_.End(rank);
  for (const int rank : kAll) job_.Die(rank, 0);
  EXPECT_EQ(After(job_, 1s), "finished: collective_mismatch 1-2");
}

TEST_F(TwoOfThreeDiffer, AnAbortClosesTheVote) {
  EXPECT_EQ(Verdict(job_.Ask(v1::Query::ABORT).reports(0)), "failed: collective_mismatch 1-2");
}

class SevenRanks : public testing::Test {
 protected:
  SimulatedJob job_{{.size = 7}};
  const uint32_t world_ = job_.Group("world", {0, 1, 2, 3, 4, 5, 6});
};

TEST_F(SevenRanks, TheFirstToArriveAreNoMajority) {
  job_.Complete({5, 6}, world_, {.op = "max"});
  job_.Complete({0}, world_);
  EXPECT_EQ(After(job_, 1500ms), "running:");
  job_.Complete({1, 2, 3}, world_);
  EXPECT_EQ(After(job_, 100ms), "running: collective_mismatch 5-6");
  EXPECT_EQ(job_.Why().findings(0).confidence(), "observed");
}

TEST_F(SevenRanks, AStallThatMostHaveNotReachedNamesNobodyWithConfidence) {
  for (const int rank : {5, 6}) job_.Enter(rank, world_, {.op = "max"});
  job_.Enter(0, world_);
  EXPECT_EQ(After(job_, 3s), "stuck: collective_mismatch 0");
  EXPECT_EQ(job_.Why().findings(0).confidence(), "unknown");
}

TEST_F(SevenRanks, SilentHostsAreNamedWithConfidenceOnlyWhileMostRanksAreHeard) {
  job_.Complete({0, 1, 2, 3, 4, 5, 6}, world_);
  for (const int rank : {4, 5, 6}) job_.FreezeObserverOf(rank);
  for (const int rank : {0, 1, 2, 3}) job_.Enter(rank, world_);
  EXPECT_EQ(After(job_, 10s), "stuck: silent 4-6");
  EXPECT_EQ(job_.Why().findings(0).confidence(), "likely");
  job_.FreezeObserverOf(3);
  EXPECT_EQ(After(job_, 10s), "stuck: silent 3-6");
  EXPECT_EQ(job_.Why().findings(0).confidence(), "unknown");
}

TEST_F(SevenRanks, TheFirstOfManyLostHostsToBecomeSilentIsNotNamedWithConfidence) {
  job_.Complete({0, 1, 2, 3, 4, 5, 6}, world_);
  job_.Enter(0, world_);
  job_.FreezeObserverOf(1);
  job_.Pass(3s);
  for (const int rank : {2, 3, 4, 5, 6}) job_.FreezeObserverOf(rank);
  EXPECT_EQ(After(job_, 2s), "stuck: silent 1");
  EXPECT_EQ(job_.Why().findings(0).confidence(), "unknown");
}

TEST_F(SevenRanks, AVoteStandsWhenItsObserverStopsAnswering) {
  job_.Complete({6}, world_, {.op = "max"});
  job_.Complete({0, 1, 2, 3}, world_);
  EXPECT_EQ(After(job_, 1500ms), "running: collective_mismatch 6");
  for (const int rank : {1, 2, 3}) job_.KillObserverOf(rank);
  EXPECT_EQ(After(job_, 7s), "running: collective_mismatch 6");
}

TEST_F(ThreeRanks, TheMinoritysOrderOfGroupsIsBlamedForACycle) {
  const uint32_t other = job_.Group("other", kAll);
  for (const int rank : {0, 1, 2}) job_.Enter(rank, rank == 2 ? other : world_);
  EXPECT_EQ(After(job_, 3s), "stuck: collective_mismatch 2");
}

TEST_F(ThreeRanks, TwoSendsDeadlockAndTheThirdRankOnlyWaits) {
  job_.Enter(0, world_, {.kind = Kind::SEND, .peer = 1});
  job_.Enter(1, world_, {.kind = Kind::SEND, .peer = 0});
  job_.Enter(2, world_, {.kind = Kind::RECV, .peer = 1});
  EXPECT_EQ(After(job_, 3s), "stuck: collective_mismatch 0-1");
  EXPECT_EQ(job_.Why().waiting(), "2");
}

TEST_F(ThreeRanks, ATransferMeetsOnlyItsOwnTagAndTurn) {
  job_.Enter(1, world_, {.kind = Kind::RECV, .peer = 0, .state = State::POSTED});
  job_.Complete({0}, world_, {.kind = Kind::SEND, .peer = 1});
  job_.Enter(0, world_, {.kind = Kind::SEND, .peer = 1});
  EXPECT_EQ(After(job_, 5s), "stuck: straggler 1");
  job_.Enter(1, world_, {.kind = Kind::RECV, .peer = 0, .tag = 5});
  EXPECT_EQ(After(job_, 3s), "stuck: collective_mismatch 0-1");
}

TEST_F(ThreeRanks, ALongSendToAReceiveFromAnySourceBlamesNobody) {
  job_.Enter(1, world_, {.kind = Kind::RECV, .count = 100'000'000, .peer = -1});
  job_.Enter(0, world_, {.kind = Kind::SEND, .count = 100'000'000, .peer = 1});
  EXPECT_EQ(After(job_, 10s), "running:");
}

TEST_F(ThreeRanks, ARankThatGaveUpOnAStragglerIsOnlyAConsequence) {
  job_.Update(1, job_.Enter(1, job_.Group("pair", {1, 2})), State::FAILED);
  job_.End(1);
  job_.Enter(0, world_, {.kind = Kind::RECV, .peer = 1});
  job_.Pass(4s);
  EXPECT_EQ(Verdict(job_.Why()), "failed: straggler 2");
}

TEST_F(ThreeRanks, WhenAllHaveEnteredAlikeNoRankIsNamed) {
  for (const int rank : {0, 1}) job_.Enter(rank, world_);
  job_.Pass(10s);
  job_.Enter(2, world_);
  EXPECT_EQ(After(job_, 2s), "running:");
  EXPECT_EQ(After(job_, 2s), "stuck: transport_stalled");
}

TEST_F(ThreeRanks, ALargeCallIsGivenTime) {
  for (const int rank : {0, 1, 2}) job_.Enter(rank, world_, {.count = 100'000'000});
  EXPECT_EQ(After(job_, 30s), "running:");
}

TEST_F(ThreeRanks, AStoppedRankIsNamedAlsoInsideTheCall) {
  for (const int rank : {0, 1, 2}) job_.Enter(rank, world_);
  job_.rank(1).process_state = 'T';
  EXPECT_EQ(After(job_, 5s), "stuck: stopped 1");
}

TEST_F(ThreeRanks, ACallBehindAnotherOnItsStreamHasNotArrived) {
  const uint32_t other = job_.Group("other", kAll);
  const SimulatedCall enqueued{.state = State::NEEDED, .queue = 1};
  for (const int rank : {0, 1, 2}) {
    job_.Enter(rank, rank == 1 ? other : world_, enqueued);
    job_.Enter(rank, rank == 1 ? world_ : other, enqueued);
  }
  EXPECT_EQ(After(job_, 3s), "stuck: collective_mismatch 1");
}

TEST_F(ThreeRanks, ARankThatLearnsOfCompletionLateIsStillAStraggler) {
  job_.Enter(1, world_, {.state = State::NEEDED});
  job_.Complete({0, 2}, world_);
  for (const int rank : {0, 2}) job_.Enter(rank, world_);
  EXPECT_EQ(After(job_, 5s), "stuck: straggler 1");
}

TEST_F(ThreeRanks, ABlindGroupStallsOnlyOnACallThatAMemberLacks) {
  const uint32_t blind = job_.Group("blind", kAll, /*blind=*/true);
  for (const int rank : {0, 1, 2}) job_.Enter(rank, blind);
  EXPECT_EQ(After(job_, 20s), "running:");
  EXPECT_THAT(Text(job_.Why()), HasSubstr("whether calls that all ranks have entered complete"));
  for (const int rank : {0, 1, 0, 1}) job_.Enter(rank, blind);
  EXPECT_EQ(After(job_, 3s), "stuck: straggler 2");
}

TEST_F(ThreeRanks, AMemberThatNeverOpenedTheGroupIsNamed) {
  const std::vector<int32_t> openers = {0, 2};
  const uint32_t group = job_.Group("new", kAll, /*blind=*/false, &openers);
  for (const int rank : openers) job_.Enter(rank, group, {.kind = Kind::CONNECT});
  EXPECT_EQ(After(job_, 3s), "stuck: straggler 1");
}

TEST_F(ThreeRanks, ARankThatSkipsTheFormingOfOthersGroupIsNamedAndNotTheNetwork) {
  const std::vector<int32_t> skipper = {2};
  const uint32_t first = job_.Group("1", {0, 1});
  for (const int rank : {0, 1}) job_.Enter(rank, first, {.kind = Kind::CONNECT});
  job_.Enter(2, job_.Group("1", {1, 2}, /*blind=*/false, &skipper), {.kind = Kind::CONNECT});
  EXPECT_EQ(After(job_, 4s), "stuck: collective_mismatch 2");
}

TEST_F(ThreeRanks, RanksOutOfSightAreNeverBlamed) {
  job_.KillObserverOf(1);
  job_.End(2, "stepped aside: a surprise");
  job_.Enter(0, world_);
  EXPECT_EQ(After(job_, 10s), "stuck:");
  EXPECT_THAT(Text(job_.Why()), HasSubstr("rank 1: the observer there has ended"));
  EXPECT_THAT(Text(job_.Why()), HasSubstr("rank 2: the observer has stepped aside: a surprise"));
}

TEST_F(ThreeRanks, ASilentHostIsNamedOnlyIfOthersWaitForIt) {
  job_.FreezeObserverOf(1);
  EXPECT_EQ(After(job_, 10s), "running:");
  for (const int rank : {0, 2}) job_.Enter(rank, world_);
  EXPECT_EQ(After(job_, 3s), "stuck: silent 1");
}

class Mesh : public testing::Test {
 protected:
  SimulatedJob job_{{.size = 4, .ranks_per_host = 2}};
  const uint32_t world_ = job_.Group("world", {0, 1, 2, 3});
  const uint32_t left_ = job_.Group("tp", {0, 1});
  const uint32_t right_ = job_.Group("tp", {2, 3});
};

TEST_F(Mesh, ATieIsBrokenByWhatALikeGroupDid) {
  job_.Complete({0, 1}, left_);
  job_.Enter(2, right_);
  job_.Enter(3, right_, {.kind = Kind::ALL_GATHER, .site = "train.py:7 in log"});
  EXPECT_EQ(After(job_, 3s), "stuck: collective_mismatch 3");
  EXPECT_EQ(job_.Why().findings(0).confidence(), "likely");
}

TEST_F(Mesh, ATieWaitsForTheLikeGroupsCall) {
  job_.Complete({2}, right_);
  job_.Complete({3}, right_, {.op = "max"});
  EXPECT_EQ(After(job_, 1500ms), "running:");
  job_.Complete({0, 1}, left_);
  EXPECT_EQ(After(job_, 100ms), "running: collective_mismatch 3");
}

TEST_F(Mesh, ATieWithoutWitnessesSaysSo) {
  job_.Enter(2, right_);
  job_.Enter(3, right_, {.kind = Kind::ALL_GATHER});
  EXPECT_EQ(After(job_, 3s), "stuck: collective_mismatch 2-3");
  EXPECT_EQ(job_.Why().findings(0).confidence(), "unknown");
}

TEST_F(Mesh, TheRankThatSkippedACallIsNamedThoughItWaitsWithTheMajority) {
  job_.Complete({0, 1}, left_);
  job_.Enter(2, right_);
  for (const int rank : {0, 1, 3}) job_.Enter(rank, world_);
  EXPECT_EQ(After(job_, 3s), "stuck: collective_mismatch 3");
}

TEST_F(Mesh, TheRankThatAddedACallIsNamed) {
  job_.Enter(2, right_);
  for (const int rank : {0, 1, 3}) job_.Enter(rank, world_);
  EXPECT_EQ(After(job_, 3s), "stuck: collective_mismatch 2");
}

// Rank 3 works longer. Rank 2 waits for it in their pair, and so is late for the world's call too.
TEST_F(Mesh, ASlowRankIsNamedAndNotThePeerThatInheritsItsLateness) {
  for (int step = 0; step < 30; ++step) {
    job_.Pass(400ms);
    job_.Complete({0, 1}, left_);
    const std::vector calls = {job_.Enter(0, world_), job_.Enter(1, world_), job_.Enter(2, right_)};
    job_.Pass(100ms);
    job_.Complete({3}, right_);
    for (const int rank : {0, 1, 2}) job_.Update(rank, calls[rank], State::DONE);
    job_.Complete({2, 3}, world_);
  }
  EXPECT_EQ(Verdict(job_.Why()), "running: slow 3");
  EXPECT_THAT(Text(job_.Why()), HasSubstr("100ms"));
  EXPECT_EQ(After(job_, 5s), "running:");
}

}  // namespace
}  // namespace muster::observer
