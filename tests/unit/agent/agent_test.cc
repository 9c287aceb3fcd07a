#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <set>

#include "absl/strings/str_cat.h"
#include "daemon/agent/report_archive.h"
#include "daemon/agent/witness.h"
#include "proto/archive/record.h"

namespace muster::agent {
namespace {

using std::chrono::hours;
using std::chrono::seconds;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using v1::Record;
using v1::Sighting;

v1::Report Ended(const std::string& job, const std::string& cause = "") {
  v1::Report report;
  report.set_job(job);
  report.set_state(cause.empty() ? "finished" : "failed");
  if (!cause.empty()) report.add_findings()->set_cause(cause);
  return report;
}

// A process of the job "train", of 4 ranks, unless it says otherwise.
struct Claim {
  uint32_t rank = 0;
  Sighting::State state = Sighting::DIALING;
  std::string detail;
  std::string job = "train";
  std::string root = "head:1";
  std::string init = "1";
  std::string key;
  uid_t uid = 1000;
  bool wrapper = false;
  bool running = false;
};

class WitnessTest : public ::testing::Test {
 protected:
  // The id is also the pid.
  absl::Status Try(Witness::Id id, const Claim& claim) {
    v1::CheckIn check_in;
    check_in.mutable_identity()->set_job(claim.job);
    check_in.mutable_identity()->set_init(claim.wrapper ? "" : claim.init);
    check_in.set_rank(claim.rank);
    check_in.set_world_size(4);
    check_in.set_root(claim.root);
    check_in.set_state(claim.state);
    check_in.set_detail(claim.detail);
    check_in.set_running(claim.running);
    check_in.set_child_pid(claim.wrapper ? id : 0);
    return witness_.CheckIn(id, {claim.key, claim.uid, static_cast<pid_t>(id)}, check_in, now_);
  }

  void CheckIn(Witness::Id id, const Claim& claim) { ASSERT_TRUE(Try(id, claim).ok()); }

  Witness::Effects Kill(Witness::Id id) {
    witness_.OnDisconnect(id, now_);
    witness_.OnProcessEnd(id, now_);
    return witness_.Settle(id);
  }

  // What a root that began to wait `age` ago is told of ranks 1-3.
  std::vector<std::string> Ask(seconds age = seconds(10), const std::string& key = "") {
    v1::Query query;
    query.mutable_identity()->set_job("train");
    query.mutable_identity()->set_attempt(1);
    query.mutable_identity()->set_init("1");
    query.set_ranks("1-3");
    query.set_world_size(4);
    query.set_root("head:1");
    query.set_age_ms(age.count() * 1000);
    const v1::Testimony testimony = witness_.Testify(query, key, now_);
    std::vector<std::string> lines;
    for (const Sighting& seen : testimony.sightings()) {
      lines.push_back(absl::StrCat(seen.rank(), " ", Sighting::State_Name(seen.state()),
                                   seen.stopped() ? " stopped" : "",
                                   seen.detail().empty() ? "" : ": ", seen.detail(),
                                   seen.other_job().empty() ? "" : " in ", seen.other_job()));
    }
    return lines;
  }

  std::set<pid_t> stopped_;
  Instant now_{hours(1)};
  Witness witness_{"n1", [this](pid_t pid) { return stopped_.contains(pid); }};
};

TEST_F(WitnessTest, FollowsAWrappedRankThroughItsLife) {
  CheckIn(1, {.rank = 0});
  EXPECT_THAT(Ask(), IsEmpty());
  CheckIn(2, {.rank = 2, .state = Sighting::WRAPPED, .wrapper = true});
  EXPECT_THAT(Ask(), ElementsAre("2 WRAPPED"));
  CheckIn(3, {.rank = 2, .detail = "no reply"});
  stopped_ = {3};
  EXPECT_THAT(Ask(), ElementsAre("2 DIALING stopped: no reply"));
  EXPECT_FALSE(Kill(3).exit) << "the wrapper has the status";
  CheckIn(2, {.rank = 2, .state = Sighting::EXITED, .detail = "status 3", .wrapper = true});
  EXPECT_THAT(Ask(), ElementsAre("2 EXITED: status 3"));
}

TEST_F(WitnessTest, ReportsAnExitOnlyBeforeJoining) {
  CheckIn(1, {.rank = 1});
  CheckIn(2, {.rank = 2, .state = Sighting::JOINED});
  EXPECT_EQ(Kill(1).exit.value_or(v1::Exit()).rank(), 1);
  const Witness::Effects last = Kill(2);
  EXPECT_FALSE(last.exit);
  const v1::Report report = last.record.value_or(Record()).report();
  ASSERT_EQ(report.findings_size(), 1);
  EXPECT_EQ(report.findings(0).cause(), "exited");
  EXPECT_EQ(report.findings(0).ranks(), "1-2");
}

TEST_F(WitnessTest, AnEarlierRunsDeadDoNotFailTheNext) {
  CheckIn(1, {.rank = 1});
  CheckIn(2, {.rank = 2, .state = Sighting::JOINED});
  Kill(1);
  witness_.OnReport(2, Ended("train", "exited"), now_);
  now_ += seconds(5);
  Kill(2);
  EXPECT_THAT(Ask(seconds(1)), IsEmpty());
}

TEST_F(WitnessTest, ALiveRankDatesTheRunBeforeItsRootStarted) {
  CheckIn(1, {.rank = 0});
  CheckIn(2, {.rank = 1});
  Kill(2);
  now_ += seconds(5);
  EXPECT_THAT(Ask(seconds(1)), ElementsAre("1 EXITED: has ended"));
}

TEST_F(WitnessTest, ACleanEndIsNoCrash) {
  CheckIn(1, {.rank = 1, .state = Sighting::JOINED, .running = true});
  EXPECT_EQ(witness_.Jobs(now_).at(0).report().state(), "running");
  witness_.OnReport(1, Ended("train"), now_);
  EXPECT_FALSE(Kill(1).record);
  EXPECT_THAT(Ask(), IsEmpty());
  EXPECT_THAT(witness_.Jobs(now_), IsEmpty());
  witness_.Expire(now_ + hours(1));
  EXPECT_FALSE(witness_.Knows(1));
}

TEST_F(WitnessTest, NamesOtherJobsButNotThoseThatHaveFormed) {
  CheckIn(1, {.rank = 1, .job = "trian"});
  CheckIn(2, {.rank = 2, .root = "other:1"});
  CheckIn(3, {.rank = 3, .state = Sighting::JOINED, .job = "healthy", .running = true});
  EXPECT_THAT(Ask(), ElementsAre("1 DIALING in job \"trian\" at head:1",
                                 "2 DIALING in job \"train\" at other:1"));
}

TEST_F(WitnessTest, KeepsAJobWithASecretFromStrangers) {
  CheckIn(1, {.rank = 1, .detail = "private", .key = "k"});
  CheckIn(2, {.rank = 2, .job = "unrelated", .root = "other:1", .key = "j"});
  EXPECT_THAT(Ask(), ElementsAre("1 DIALING in a job with another token"));
  EXPECT_THAT(Ask(seconds(1), "k"), ElementsAre("1 DIALING: private"));
}

TEST_F(WitnessTest, OneUserCannotPoseInAnothersJob) {
  CheckIn(1, {.rank = 0});
  EXPECT_TRUE(absl::IsPermissionDenied(Try(2, {.rank = 1, .uid = 1001})));
  CheckIn(3, {.rank = 1, .root = "alias:1", .uid = 1001});
  v1::Identity identity;
  identity.set_job("train");
  EXPECT_EQ(witness_.KeyOfOwner(identity, 1000), "");
  EXPECT_EQ(witness_.KeyOfOwner(identity, 1001), std::nullopt);
}

TEST_F(WitnessTest, RefusesNonsense) {
  EXPECT_TRUE(absl::IsInvalidArgument(Try(1, {.rank = 4})));
  EXPECT_TRUE(absl::IsInvalidArgument(Try(1, {.job = std::string(256, 'j')})));
}

TEST_F(WitnessTest, WithTheRootDownSaysWhatTheNodeSaw) {
  CheckIn(1, {.rank = 1, .detail = "connection refused"});
  const v1::Report report = witness_.Jobs(now_).at(0).report();
  EXPECT_EQ(report.state(), "joining");
  EXPECT_EQ(report.root(), "head:1");
  EXPECT_EQ(report.waiting(), "1");
  ASSERT_EQ(report.findings_size(), 1);
  EXPECT_EQ(report.findings(0).cause(), "root_unreachable");
}

class StoreTest : public ::testing::Test {
 protected:
  StoreTest() { std::filesystem::remove_all(directory_); }

  void Reopen() {
    store_.reset();
    store_ = ReportArchive::Open(directory_).value();
  }

  bool Put(const v1::Report& report, Record::Author author = Record::RANK, uid_t uid = 1) {
    Record record;
    *record.mutable_report() = report;
    record.set_author(author);
    record.set_uid(uid);
    now_ += seconds(1);
    return store_->Put(record, run_began_, now_);
  }

  std::vector<std::string> Kept() {
    std::vector<std::string> kept;
    for (const Record& record : store_->records()) {
      const v1::Report& report = record.report();
      kept.push_back(report.job() +
                     (report.findings().empty() ? "" : " " + report.findings(0).cause()));
    }
    return kept;
  }

  const std::string directory_ = ::testing::TempDir() + "/state";
  ReportArchive::Time run_began_{hours(1)};
  ReportArchive::Time now_ = run_began_;
  std::unique_ptr<ReportArchive> store_;
};

TEST_F(StoreTest, TheBestInformedReportOfARunStands) {
  Reopen();
  Put(Ended("a", "exited"), Record::WITNESS);
  Put(Ended("a"));
  Put(Ended("a", "local_error"));
  EXPECT_FALSE(Put(Ended("a", "timeout")));
  EXPECT_THAT(Kept(), ElementsAre("a local_error"));
  run_began_ = now_ + seconds(1);
  EXPECT_FALSE(Put(Ended("a", "late")));
  EXPECT_TRUE(Put(Ended("a")));
  Put(Ended("a", "aborted"), Record::ROOT);
  Reopen();
  EXPECT_THAT(Kept(), ElementsAre("a aborted"));
}

TEST_F(StoreTest, IsBoundedAtTheCostOfWhoeverFillsIt) {
  Reopen();
  Put(Ended("quiet"), Record::RANK, 2);
  for (const char* job : {"../a", "b", "c"}) Put(Ended(job));
  store_->Trim({.max_count = 3}, now_);
  Reopen();
  EXPECT_THAT(Kept(), ElementsAre("c", "b", "quiet"));
  store_->Trim({.max_bytes = store_->bytes() - 1}, now_);
  EXPECT_THAT(Kept(), ElementsAre("c", "quiet"));
  store_->Trim({.max_age = seconds(1)}, now_);
  Reopen();
  EXPECT_THAT(Kept(), ElementsAre("c"));
}

TEST_F(StoreTest, LeavesAnotherVersionsFilesAndOneDaemonOwnsIt) {
  Reopen();
  EXPECT_TRUE(absl::IsAlreadyExists(ReportArchive::Open(directory_).status()));
  std::ofstream(directory_ + "/new.report") << "musterd record 2\n" << std::string(40, 'x');
  Reopen();
  Reopen();
  EXPECT_THAT(Kept(), IsEmpty());
  EXPECT_TRUE(std::filesystem::exists(directory_ + "/new.report"));
}

TEST_F(StoreTest, SetsAsideAFileThatItCannotRead) {
  Reopen();
  std::ofstream(directory_ + "/foreign.report") << "someone's notes";
  Reopen();
  Reopen();
  std::string content;
  std::getline(std::ifstream(directory_ + "/foreign.report.unreadable"), content);
  EXPECT_EQ(content, "someone's notes");
}

TEST(Record, EveryCutAndEveryFlippedByteIsNoticed) {
  Record record;
  *record.mutable_report() = Ended("train", "exited");
  const std::string bytes = archive::EncodeRecord(record);
  EXPECT_EQ(archive::DecodeRecord(bytes).value().report().job(), "train");
  for (size_t i = 0; i < bytes.size(); ++i) {
    std::string flipped = bytes;
    flipped[i] ^= 1;
    EXPECT_FALSE(archive::DecodeRecord(flipped).ok()) << i;
    EXPECT_FALSE(archive::DecodeRecord(bytes.substr(0, i)).ok()) << i;
  }
}

}  // namespace
}  // namespace muster::agent
