#include <gmock/gmock.h>

#include "config/elastic.h"
#include "daemon/lobby/core/hang.h"
#include "proto/report/finding.h"
#include "proto/report/rounds.h"
#include "tests/unit/lobby/job.h"

namespace muster::lobby::simulation {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::EndsWith;
using testing::HasSubstr;

class Story : public testing::Test {
 protected:
  // Node i is on host i, and those past the largest size are spares.
  void Form(const v1::Policy& policy, int count) {
    job_.emplace(1, policy);
    for (int host = 0; host < count; ++host) {
      nodes_.push_back(&job_->Start(host));
      job_->judge.Excuse(*nodes_.back());
      Run(50ms);
    }
    Run(500ms);
  }
  void Run(Duration time) { job_->world.Run(time); }
  void Kill(int node) { job_->world.Kill(*nodes_[node]); }
  std::string Seats() const { return job_->Seats(); }
  std::string Latest() const {
    return proto::Describe(*job_->latest().history().rounds().rbegin());
  }
  const View& ViewOf(int node) const { return nodes_[node]->node->view(); }
  v1::Report ReportOf(int node) const {
    return nodes_[node]->node->lobby()->Report(job_->world.MomentOf(*nodes_[node]));
  }

  std::optional<Job> job_;
  std::vector<Process*> nodes_;
};

TEST_F(Story, TheFirstRoundWaitsForItsLastCallAndNamesWhoIsMissing) {
  v1::Policy policy = PolicyFor(2, 4);
  policy.set_expected_hosts("n[0-3]");
  Form(policy, 2);
  const v1::Report report = ReportOf(0);
  EXPECT_EQ(report.state(), "joining");
  EXPECT_THAT(report.findings(0).hosts(), ElementsAre("n2", "n3"));
  Run(1500ms);
  EXPECT_EQ(Seats(), "n0 n1");
}

TEST_F(Story, ASpareTakesTheEmptySeatAndSeatsCloseUpOnlyWithoutOne) {
  Form(PolicyFor(2, 4), 5);
  Kill(1);
  Run(500ms);
  EXPECT_EQ(Seats(), "n0 n4 n2 n3");
  EXPECT_THAT(Latest(), EndsWith("seat 1 on n1 exited; n4 took seat 1"));
  Kill(4);
  Run(500ms);
  EXPECT_EQ(Seats(), "n0 n2 n3");
  job_->Start(5);
  Run(800ms);
  EXPECT_EQ(Seats(), "n0 n2 n3 n5");
  EXPECT_THAT(Latest(), EndsWith("newcomers were waiting; n5 took seat 3"));
}

TEST_F(Story, ANewLobbyWaitsAMomentForASpareThatIsSlowToFindIt) {
  Form(PolicyFor(2, 3), 4);
  job_->world.Freeze(*nodes_[3]);
  Kill(0);
  Run(400ms);
  job_->world.Thaw(*nodes_[3]);
  Run(500ms);
  EXPECT_EQ(Seats(), "n3 n1 n2");
  EXPECT_EQ(job_->latest().round(), 2);
}

TEST_F(Story, ASpareThatComesOrGoesDisturbsNobody) {
  Form(PolicyFor(2, 2), 4);
  Kill(2);
  job_->world.Freeze(*nodes_[3]);
  Run(60s);
  EXPECT_EQ(job_->latest().round(), 1);
  EXPECT_EQ(ReportOf(0).state(), "running");
}

TEST_F(Story, TheLowestLivingMemberTakesTheLobbyOverAndANewcomerFindsIt) {
  Form(PolicyFor(1, 4), 4);
  Kill(0);
  Kill(1);
  Kill(3);
  Run(800ms);
  EXPECT_EQ(Seats(), "n2");
  EXPECT_EQ(ViewOf(2).story.lobby(), "n2");
  EXPECT_EQ(ViewOf(2).story.term(), 2);
  job_->Start(0);
  Run(1200ms);
  EXPECT_EQ(Seats(), "n2 n0");
  EXPECT_EQ(job_->judge.runs().size(), 1);
}

TEST_F(Story, AThawedLobbyGivesWayAndItsNodeComesBackAsASpare) {
  Form(PolicyFor(3, 3), 4);
  job_->world.Freeze(*nodes_[0]);
  Run(kSilence - 300ms);
  EXPECT_EQ(job_->latest().round(), 1);
  Run(1s);
  EXPECT_THAT(Latest(), EndsWith("seat 0 on n0 fell silent; n3 took seat 0"));
  job_->world.Thaw(*nodes_[0]);
  Run(2s);
  EXPECT_EQ(job_->latest().round(), 2);
  EXPECT_EQ(nodes_[0]->node->lobby(), nullptr);
  EXPECT_THAT(ReportOf(1).spares(), ElementsAre("n0"));
}

TEST_F(Story, AJobThatIsSuspendedWholeLosesNobody) {
  Form(PolicyFor(1, 3), 3);
  for (Process* node : nodes_) job_->world.Freeze(*node);
  Run(60s);
  for (Process* node : nodes_) job_->world.Thaw(*node);
  Run(10s);
  EXPECT_EQ(job_->latest().round(), 1);
  EXPECT_FALSE(ViewOf(1).round_end);
}

TEST_F(Story, NeitherHalfOfAnEvenPartitionGoesOnOrBlamesWithConfidence) {
  Form(PolicyFor(1, 4), 4);
  job_->world.Partition(0b0011);
  Run(10s);
  EXPECT_EQ(ReportOf(0).findings(0).confidence(), "unknown");
  job_->world.Partition(0);
  Run(10s);
  EXPECT_EQ(job_->latest().round(), 1);
  for (int node = 0; node < 4; ++node) EXPECT_FALSE(ViewOf(node).round_end);
}

TEST_F(Story, ALobbyThatLosesTouchWithOneMemberAfterTheOtherBlamesNeither) {
  Form(PolicyFor(1, 3), 3);
  Run(5s);
  job_->world.Partition(0b100);
  Run(600ms);
  job_->world.Partition(0b001);
  Run(10s);
  EXPECT_EQ(Seats(), "n1 n2");
  EXPECT_FALSE(ViewOf(0).round_end);
}

TEST_F(Story, DeathsBehindAPartitionDoNotLetTheMinorityGoOn) {
  Form(PolicyFor(1, 3), 5);
  job_->world.Partition(0b00001);
  Run(4s);
  Kill(1);
  Run(500ms);
  Kill(2);
  Run(500ms);
  EXPECT_EQ(Seats(), "n3 n4");
  const uint32_t round = job_->latest().round();
  job_->world.Partition(0b00111);
  Run(10s);
  EXPECT_EQ(job_->latest().round(), round);
  EXPECT_EQ(ViewOf(0).round, 1);
}

TEST_F(Story, AHostThatIsBlamedTwiceServesOnlyWhereNoOtherCan) {
  Form(PolicyFor(1, 2), 2);
  for (int blames = 0; blames < 2; ++blames) {
    job_->world.Kill(*nodes_.back());
    nodes_.push_back(&job_->Start(1));
    job_->judge.Excuse(*nodes_.back());
    Run(1s);
    EXPECT_EQ(Seats(), "n0 n1");
  }
  EXPECT_THAT(ReportOf(0).benched(), ElementsAre("n1"));
  job_->Start(1);
  Run(100ms);
  job_->Start(2);
  Run(100ms);
  job_->world.Kill(*nodes_.back());
  Run(1s);
  EXPECT_EQ(Seats(), "n0 n2");
}

TEST_F(Story, TheJobFailsWhenTooFewNodesAreLeftOrItsRoundsAreSpent) {
  v1::Policy policy = PolicyFor(3, 3);
  Form(policy, 3);
  Kill(2);
  Run(31s);
  EXPECT_THAT(ViewOf(1).end.value().findings(0).hosts(), ElementsAre("n2"));
  policy.set_max_rounds(1);
  nodes_.clear();
  Form(policy, 4);
  Kill(2);
  Run(1s);
  EXPECT_THAT(ViewOf(3).end.value().findings(0).next(), HasSubstr("MUSTER_MAX_ROUNDS"));
}

TEST_F(Story, ANodeThatNeverAsksForTheNextRoundLosesItsSeatAtTheDeadline) {
  Form(PolicyFor(1, 3), 3);
  job_->Hang(*nodes_[1]);
  Kill(2);
  Run(29s);
  EXPECT_EQ(job_->latest().round(), 1);
  Run(2s);
  EXPECT_EQ(Seats(), "n0");
  EXPECT_TRUE(ViewOf(1).superseded);
}

TEST_F(Story, OnlyANodeWithASeatFinishesTheJob) {
  Form(PolicyFor(2, 2), 4);
  job_->Leave(*nodes_[2], /*finished=*/true);
  Run(2s);
  EXPECT_FALSE(ViewOf(3).end);
  job_->Leave(*nodes_[1], /*finished=*/true);
  Run(100ms);
  EXPECT_EQ(ViewOf(3).end.value().state(), "finished");
}

TEST_F(Story, AHangCostsASeatOnlyIfItIsPinnedOnOneNodeForTheWholeLimit) {
  Form(PolicyFor(3, 3), 3);
  const auto stuck = [](proto::Cause cause, const char* confidence, double seconds) {
    v1::Report report;
    report.set_state("stuck");
    report.set_stuck_seconds(seconds);
    *report.add_findings() = proto::MakeFinding(cause, proto::RankSet::Of({5}), confidence, "");
    report.mutable_findings(0)->add_hosts("n2");
    return report;
  };
  const auto verdict = [&](const v1::Report& first, const v1::Report& second, Duration later) {
    HangJudge judge(10s, 60s);
    judge.Review(first, job_->latest(), Instant());
    return judge.Review(second, job_->latest(), Instant() + later);
  };
  const v1::Report late = stuck(proto::Cause::kStraggler, "likely", 3);
  const v1::Report stopped = stuck(proto::Cause::kStopped, "observed", 3);
  const v1::Report unsure = stuck(proto::Cause::kStraggler, "unknown", 3);
  EXPECT_EQ(verdict(late, late, 60s), 2);
  EXPECT_EQ(verdict(stopped, stopped, 10s), 2);
  EXPECT_EQ(verdict(late, late, 59s), std::nullopt);
  EXPECT_EQ(verdict(late, stopped, 59s), std::nullopt);
  EXPECT_EQ(verdict(unsure, unsure, 60s), std::nullopt);
  EXPECT_EQ(verdict(late, stuck(proto::Cause::kStraggler, "likely", 2), 60s), std::nullopt);
}

TEST(Endpoints, AreReadAsPeopleTypeThem) {
  std::vector<std::string> read;
  for (const auto& each : config::ParseEndpoints(" \"n1, n2:7,\r\n[fd00::1]:8 musterd://n3,\" ")
                              .value_or(std::vector<config::RootAddress>())) {
    read.push_back(ToString(each));
  }
  EXPECT_THAT(read, ElementsAre("n1:29400", "n2:7", "[fd00::1]:8", "musterd://n3:29700"));
  for (const char* bad : {"", ",", "n1:port", "n1:1-3", "http://n1:80", "n[1-2]:80"}) {
    EXPECT_FALSE(config::ParseEndpoints(bad).ok()) << bad;
  }
}

}  // namespace
}  // namespace muster::lobby::simulation
