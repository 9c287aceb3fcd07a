#include "proto/report/fleet.h"

#include <cmath>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "proto/report/finding.h"
#include "proto/report/nodes_init.h"

namespace muster::proto {
namespace {

using Hosts = std::vector<std::string>;
using testing::ElementsAre;
using testing::IsEmpty;

class Fleet : public testing::Test {
 protected:
  // A run of "train" that finishes after 10 s. Each run starts 100 s after the one before.
  v1::Report& Finish(const Hosts& hosts) {
    v1::Report& report = *reports_.Add();
    report.set_job("train");
    report.set_init("1");
    report.set_run(absl::StrCat(reports_.size()));
    report.set_source(source::kRoot);
    report.set_state(state::kFinished);
    report.set_world_size(8);
    report.set_started_unix_seconds(100 * reports_.size());
    report.set_elapsed_seconds(10);
    report.mutable_hosts()->Add(hosts.begin(), hosts.end());
    return report;
  }

  v1::Report& Fail(const Hosts& hosts, const Hosts& blamed, Cause cause = Cause::kExited) {
    v1::Report& report = Finish(hosts);
    report.set_state(state::kFailed);
    v1::Finding& finding = *report.add_findings();
    finding = MakeFinding(cause, RankSet::Of({1}), confidence::kObserved, "");
    finding.mutable_hosts()->Add(blamed.begin(), blamed.end());
    return report;
  }

  std::vector<HostTally> Tallies() const { return TallyHosts(reports_); }

  // "HOST BLAMED/JOBS" for each host that is blamed.
  std::vector<std::string> Blamed() const {
    std::vector<std::string> rows;
    for (const HostTally& tally : Tallies()) {
      if (tally.blamed > 0) {
        rows.push_back(absl::StrCat(tally.host, " ", tally.blamed, "/", tally.jobs));
      }
    }
    return rows;
  }

 private:
  google::protobuf::RepeatedPtrField<v1::Report> reports_;
};

TEST_F(Fleet, CountsJobsCausesAndTheLastTime) {
  Fail({"n1", "n2"}, {"n2"}, Cause::kStopped);
  Fail({"n1", "n2"}, {"n2"}, Cause::kStopped);
  Fail({"n2", "n3"}, {"n2"});
  Finish({"n1", "n2", "n3"});
  EXPECT_THAT(Blamed(), ElementsAre("n2 3/4"));
  const std::vector<HostTally> tallies = Tallies();
  ASSERT_EQ(tallies.size(), 3);
  EXPECT_EQ(tallies[0].DescribeCauses(), "stopped 2, exited 1");
  EXPECT_EQ(tallies[0].last_blamed_unix_seconds, 310);
  EXPECT_TRUE(tallies[0].IsSuspect());
  EXPECT_EQ(tallies[1].host, "n1");
  EXPECT_EQ(tallies[1].jobs, 3);
  EXPECT_FALSE(tallies[1].IsSuspect());
}

TEST_F(Fleet, WeighsTheShareByTheEvidence) {
  for (int i = 0; i < 9; ++i) Fail({"often"}, {"often"});
  Finish({"often"});
  Fail({"once"}, {"once"});
  for (int i = 0; i < 3; ++i) Fail({"busy"}, {"busy"});
  for (int i = 0; i < 97; ++i) Finish({"busy"});
  EXPECT_THAT(Blamed(), ElementsAre("often 9/10", "once 1/1", "busy 3/100"));
  EXPECT_NEAR(Tallies()[0].Score(), 0.596, 0.001);
  EXPECT_TRUE(Tallies()[1].IsSuspect());
  EXPECT_FALSE(Tallies()[2].IsSuspect());
}

TEST_F(Fleet, LeavesOutWhatIsNotTheHostsFault) {
  const auto finding = [&]() -> v1::Report& { return Fail({"n1", "n2"}, {"n2"}); };
  std::vector<v1::Report*> reports = {&finding(), &finding(), &finding(), &finding()};
  reports[0]->mutable_findings(0)->set_follows_job(true);
  reports[1]->mutable_findings(0)->set_consequence(true);
  reports[2]->mutable_findings(0)->set_confidence(confidence::kUnknown);
  reports[3]->mutable_findings(0)->set_ranks("0-7");
  reports.push_back(&Fail({"n1", "n2"}, {"n2"}, Cause::kCollectiveMismatch));
  reports.push_back(&Fail({"n1", "n2"}, {"n1", "n2"}));
  for (const v1::Report* report : reports) EXPECT_THAT(SuspectHosts(*report), IsEmpty());
  EXPECT_THAT(Blamed(), IsEmpty());
}

TEST_F(Fleet, MostOfAJobsHostsAreAvoidedOnARetryAndNotCounted) {
  EXPECT_THAT(SuspectHosts(Fail({"n1"}, {"n2", "n3"}, Cause::kNotStarted)),
              ElementsAre("n2", "n3"));
  EXPECT_THAT(Blamed(), IsEmpty());
  Fail({"n1", "n4"}, {"n2", "n3"}, Cause::kNotStarted);
  EXPECT_THAT(Blamed(), ElementsAre("n2 1/2", "n3 1/2"));
}

TEST_F(Fleet, FailedLinksCountAgainstTheEndThatTheyShare) {
  EXPECT_THAT(SuspectHosts(Fail({"n1", "n2"}, {"n1", "n2"}, Cause::kLinkDown)),
              ElementsAre("n1", "n2"));
  Fail({"n1", "n2"}, {"n1", "n2"}, Cause::kLinkDown);
  EXPECT_THAT(Blamed(), IsEmpty());
  Fail({"n1", "n2", "n3"}, {"n2", "n3"}, Cause::kLinkDown);
  EXPECT_THAT(Blamed(), ElementsAre("n2 3/3"));
}

TEST_F(Fleet, ALiveJobCountsOnceItIsNoLongerMerelyWaiting) {
  Fail({"n1"}, {"n2"}, Cause::kNotStarted).set_state(state::kJoining);
  v1::Report& stuck = Fail({"n1", "n2"}, {"n2"}, Cause::kStraggler);
  stuck.set_state(state::kStuck);
  stuck.set_stuck_seconds(49);
  EXPECT_THAT(Blamed(), IsEmpty());
  stuck.set_stuck_seconds(600);
  Fail({"n1", "n2"}, {"n2"}, Cause::kSlow).set_state(state::kRunning);
  EXPECT_THAT(Blamed(), ElementsAre("n2 2/3"));
}

TEST_F(Fleet, AJobWithSeveralReportsCountsOnce) {
  Finish({"n1", "n2"}).set_init(kNodesInit);
  const double start = Fail({"n1", "n2"}, {"n2"}).started_unix_seconds();
  v1::Report& second_init = Fail({"n1", "n2"}, {"n2"});
  second_init.set_init("2");
  second_init.set_started_unix_seconds(start + 1);
  Fail({}, {"n2"}, Cause::kLate);
  EXPECT_THAT(Blamed(), ElementsAre("n2 1/1"));
  // Another run of that name, at the same time.
  Fail({"n1", "n2"}, {"n2"}).set_started_unix_seconds(start + 2);
  EXPECT_THAT(Blamed(), ElementsAre("n2 2/2"));
}

TEST_F(Fleet, AShortNameIsTheHostOnlyIfItIsUnambiguous) {
  Finish({"n1", "n2.example.org", "n3.east", "n3.west"});
  Fail({"n1"}, {"n2"}, Cause::kHostSilent);
  Fail({"n1", "n3.east"}, {"n3.east"});
  EXPECT_THAT(Blamed(), ElementsAre("n3.east 1/2", "n2 1/2"));
}

TEST_F(Fleet, ReportsOfTheFirstReleaseCount) {
  for (const char* detail : {"pid 7 was killed by SIGKILL", "pid 7 exited with status 1"}) {
    v1::Report& report = Fail({}, {"n2"});
    report.clear_run();
    report.clear_source();
    report.clear_started_unix_seconds();
    report.add_waiting_hosts("n1");
    report.mutable_findings(0)->set_detail(detail);
  }
  EXPECT_THAT(Blamed(), ElementsAre("n2 1/2"));
  EXPECT_EQ(Tallies()[0].last_blamed_unix_seconds, 0);
  EXPECT_EQ(Tallies()[1].jobs, 2);
}

TEST_F(Fleet, APeersOddReportDoesNoHarm) {
  v1::Report& report = Fail({"", "n1"}, {"", "n2"});
  report.set_elapsed_seconds(NAN);
  report.mutable_findings(0)->set_cause("of_a_later_release");
  Finish({"n2"}).set_started_unix_seconds(NAN);
  EXPECT_THAT(Blamed(), ElementsAre("n2 1/2"));
  EXPECT_EQ(Tallies()[0].last_blamed_unix_seconds, 0);
}

}  // namespace
}  // namespace muster::proto
