// A run from its first rank to its last: who came, how ranks ended, and what is reported.

#include "tests/unit/observer/story.h"

namespace muster::observer {
namespace {

TEST_F(ThreeRanks, TheRankThatItsLibraryAbortedIsOnlyAConsequence) {
  std::vector<uint64_t> calls;
  for (const int rank : {0, 1, 2})
    calls.push_back(job_.Enter(rank, world_, {.count = rank == 1 ? 72 : 1}));
  job_.Die(0, SIGABRT);
  for (const int rank : {1, 2}) {
    job_.Update(rank, calls[rank], State::FAILED);
    job_.End(rank, "RuntimeError: connection closed");
    job_.Die(rank, kStatus1);
  }
  job_.Pass(1s);
  ASSERT_THAT(job_.stored(), testing::Not(IsEmpty()));
  EXPECT_EQ(Verdict(job_.stored().back()), "failed: collective_mismatch 1");
}

TEST_F(ThreeRanks, TheRankThatRaisedIsNamedAndNotThoseThatNoticedOrWereCancelled) {
  job_.Update(0, job_.Enter(0, world_), State::FAILED);
  job_.End(0, "RuntimeError: connection closed");
  job_.End(1, "ValueError: bad batch");
  job_.Pass(100ms);
  job_.Die(2, SIGTERM);
  EXPECT_EQ(After(job_, 1s), "failed: exited 1");
  EXPECT_THAT(Text(job_.Why()), HasSubstr("ValueError: bad batch"));
}

TEST_F(ThreeRanks, OfRanksThatAreFoundEndedAtOnceTheOneThatRaisedIsNamed) {
  for (const int rank : {0, 2}) job_.Enter(rank, world_);
  job_.End(1, "ValueError: bad batch");
  for (const int rank : {0, 2}) job_.Die(rank, -1);
  EXPECT_EQ(After(job_, 1s), "failed: exited 1");
}

TEST_F(ThreeRanks, ALostConnectionIsAReactionEvenIfNoCallWasSeenToFail) {
  job_.Enter(0, world_);
  job_.End(0, "RuntimeError: Read error [127.0.0.1]:21740: Connection reset by peer");
  job_.End(1, "ValueError: bad batch");
  EXPECT_EQ(After(job_, 1s), "failed: exited 1");
}

TEST_F(ThreeRanks, ARankThatFinishesEarlyIsNamedOnlyIfItIsMissed) {
  job_.End(2);
  job_.Die(2, 0);
  EXPECT_EQ(After(job_, 5s), "running:");
  for (const int rank : {0, 1}) job_.Enter(rank, world_);
  EXPECT_EQ(After(job_, 4s), "failed: exited 2");
}

// On NCCL, a rank's observer learns late that a call has completed, and may never learn it.
class EndsAsALongWaitIsOver : public ThreeRanks {
 protected:
  void SetUp() override {
    ThreeRanks::SetUp();
    job_.Enter(1, world_, {.state = State::NEEDED});
    last_call_ = job_.Enter(2, world_, {.state = State::NEEDED});
    ASSERT_EQ(After(job_, 3s), "stuck: straggler 0");
    job_.Complete({0}, world_);
    job_.End(1);
    job_.Die(1, 0);
  }

  uint64_t last_call_ = 0;
};

TEST_F(EndsAsALongWaitIsOver, AndFailsNothingThoughTheOthersStillSeemToWait) {
  EXPECT_EQ(After(job_, 1s), "running:");
  job_.Update(2, last_call_, State::DONE);
  for (const int rank : {0, 2}) job_.End(rank);
  for (const int rank : {0, 2}) job_.Die(rank, 0);
  EXPECT_EQ(After(job_, 1s), "finished:");
}

TEST_F(EndsAsALongWaitIsOver, AndIsNamedIfTheOthersGoOnWaiting) {
  EXPECT_EQ(After(job_, 4s), "failed: exited 1");
}

TEST_F(ThreeRanks, RanksThatVanishBetweenCallsHaveFinished) {
  for (const int rank : {0, 1, 2}) job_.Die(rank, -1);
  EXPECT_EQ(After(job_, 1s), "finished:");
  EXPECT_THAT(job_.deeds(), ElementsAre("store"));
}

TEST_F(ThreeRanks, ACancelKeepsTheStragglerAsTheCause) {
  for (const int rank : {0, 2}) job_.Enter(rank, world_);
  job_.Pass(5s);
  for (const int rank : {0, 1, 2}) job_.Die(rank, SIGTERM);
  EXPECT_EQ(After(job_, 1s), "failed: straggler 1");
}

TEST_F(ThreeRanks, ARankThatIsKilledWhileItWaitsComesFirstAndHidesNoStraggler) {
  for (const int rank : {1, 2}) job_.Enter(rank, world_);
  job_.Pass(5s);
  job_.Die(2, SIGKILL);
  EXPECT_EQ(After(job_, 1s), "failed: exited 2 straggler 0");
}

TEST_F(ThreeRanks, AStallThatHasJustEndedDoesNotExplainAnAbort) {
  const std::array calls = {job_.Enter(1, world_), job_.Enter(2, world_)};
  ASSERT_EQ(After(job_, 5s), "stuck: straggler 0");
  job_.Complete({0}, world_);
  for (const int rank : {1, 2}) job_.Update(rank, calls[rank - 1], State::DONE);
  job_.Complete(kAll, world_);
  job_.Die(2, SIGABRT);
  EXPECT_EQ(After(job_, 1s), "failed: exited 2");
}

TEST_F(ThreeRanks, TheCancelOfAHealthyJobNamesNobody) {
  for (const int rank : kAll) job_.Die(rank, SIGTERM);
  EXPECT_EQ(After(job_, 1s), "failed: cancelled");
}

TEST_F(ThreeRanks, AStallIsPublishedUnaskedWithWhoWaitsForWhom) {
  for (const int rank : {0, 2}) job_.Enter(rank, world_);
  job_.Pass(30s);
  EXPECT_THAT(job_.deeds(), ElementsAre("notice"));
  const v1::Bulletin& last = job_.published().back();
  EXPECT_EQ(Verdict(last.report()), "stuck: straggler 1");
  ASSERT_EQ(last.picture().waits_size(), 1);
  EXPECT_EQ(last.picture().waits(0).ranks(), "0,2");
  EXPECT_EQ(last.picture().waits(0).awaited(), "1");
}

TEST_F(ThreeRanks, ThePictureOfAMismatchShowsEachCampsOwnCall) {
  job_.Enter(0, world_, {.kind = Kind::BARRIER});
  for (const int rank : {1, 2}) job_.Enter(rank, world_);
  job_.Pass(5s);
  std::vector<std::string> waits;
  for (const v1::Picture::Wait& wait : job_.published().back().picture().waits()) {
    waits.push_back(wait.ranks() + " " + wait.call().substr(0, wait.call().find('(')));
  }
  EXPECT_THAT(waits, testing::UnorderedElementsAre("0 barrier", "1-2 all_reduce"));
}

TEST_F(ThreeRanks, AStrangerDoesNotSeeAnException) {
  job_.End(1, "KeyError: hunter2");
  job_.Pass(1s);
  EXPECT_THAT(job_.Why().DebugString(), HasSubstr("hunter2"));
  const v1::Answer answer = job_.Ask(v1::Query::REPORT, /*trusted=*/false);
  EXPECT_EQ(Verdict(answer.reports(0)), "failed: exited 1");
  EXPECT_THAT(answer.DebugString(), testing::Not(HasSubstr("hunter2")));
}

TEST_F(ThreeRanks, ARelaunchIsARunOfItsOwn) {
  job_.Die(1, SIGKILL);
  job_.Pass(1s);
  for (const int rank : {0, 2}) job_.Die(rank, SIGTERM);
  for (const int rank : {0, 1, 2}) job_.Relaunch(rank);
  job_.Complete(kAll, job_.Group("world", kAll));
  EXPECT_EQ(After(job_, 2s), "running:");
  EXPECT_EQ(job_.Why().attempt(), 2);
  EXPECT_EQ(Verdict(job_.stored().back()), "failed: exited 1");
}

TEST_F(ThreeRanks, AStrangerMayReadTheReportButNeitherStacksNorAbort) {
  EXPECT_EQ(job_.Ask(v1::Query::REPORT, /*trusted=*/false).error(), v1::Answer::NONE);
  EXPECT_EQ(job_.Ask(v1::Query::STACKS, /*trusted=*/false).error(), v1::Answer::DENIED);
  EXPECT_EQ(job_.Ask(v1::Query::ABORT, /*trusted=*/false).error(), v1::Answer::DENIED);
  EXPECT_THAT(job_.deeds(), IsEmpty());
  EXPECT_EQ(Verdict(job_.Ask(v1::Query::ABORT).reports(0)), "failed: aborted");
  EXPECT_THAT(job_.deeds(), ElementsAre("store", "notice", "kill", "kill", "kill"));
}

TEST(HangTimeout, EndsTheJobAfterItsReportIsStoredAndDoesNotCountASuspension) {
  SimulatedJob job({.ranks_per_host = 3, .hang_timeout = 10s});
  const uint32_t world = job.Group("world", kAll);
  job.Complete(kAll, world);
  for (const int rank : {0, 2}) job.Enter(rank, world);
  job.Pass(5s);
  for (const int rank : kAll) job.rank(rank).process_state = 'T';
  job.Pass(60s);
  for (const int rank : kAll) job.rank(rank).process_state = 'S';
  job.Pass(4s);
  EXPECT_THAT(job.deeds(), IsEmpty());
  job.Pass(2s);
  // The first notice is the warning about a long stall.
  EXPECT_THAT(job.deeds(), ElementsAre("store", "notice", "notice", "kill"));
  EXPECT_EQ(Verdict(job.stored()[0]), "failed: straggler 1");
}

TEST(Joining, ARankThatHasNotComeIsNamedUntilTheOthersFormWithIt) {
  SimulatedJob job({.hang_timeout = 3s, .absent = {2}});
  const uint32_t world = job.Group("world", kAll);
  const uint64_t first = job.Enter(0, world, {.kind = Kind::CONNECT});
  const uint64_t second = job.Enter(1, world, {.kind = Kind::CONNECT});
  EXPECT_EQ(After(job, 10s), "joining: never_connected 2");
  job.Update(0, first, State::DONE);
  job.Update(1, second, State::DONE);
  EXPECT_EQ(After(job, 1s), "running:");
  EXPECT_THAT(Text(job.Why()), HasSubstr("rank 2: no observer has reported"));
  EXPECT_THAT(job.deeds(), IsEmpty());
}

TEST(Joining, ARankThatIsHeardOfJustAfterTheOthersHaveGoneBelongsToTheirRun) {
  SimulatedJob job({.size = 2, .absent = {1}});
  job.Complete({0}, job.Group("world", {0, 1}));
  job.Die(0, SIGKILL);
  job.Pass(200ms);
  job.Relaunch(1);
  job.Die(1, SIGTERM);
  EXPECT_EQ(After(job, 1s), "failed: exited 0");
  EXPECT_EQ(job.Why().attempt(), 1);
}

}  // namespace
}  // namespace muster::observer
