#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <csignal>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/cli/run/last_words.h"
#include "proto/history/accounts.h"
#include "proto/history/chronicle.h"
#include "proto/history/first_cause.h"
#include "proto/process/program.h"
#include "proto/report/finding.h"

namespace muster::history {
namespace {

using namespace std::chrono_literals;
using proto::Cause;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

v1::Finding Blame(Cause cause, std::vector<uint32_t> ranks) {
  return proto::MakeFinding(cause, proto::RankSet::Of(std::move(ranks)), "observed", "");
}

// An account of the job "train", of 3 ranks, from the time `start` to `end`.
v1::Report Account(const std::string& source, const std::string& state, double start, double end,
                   const std::vector<v1::Finding>& findings = {}) {
  v1::Report report;
  report.set_job("train");
  report.set_init(source == "root" || source == "rank" ? "1" : "");
  report.set_source(source);
  report.set_state(state);
  report.set_world_size(3);
  report.set_joined(3);
  report.set_started_unix_seconds(start);
  report.set_run(RunName(start));
  report.set_elapsed_seconds(end - start);
  *report.mutable_findings() = {findings.begin(), findings.end()};
  return report;
}

struct Seen {
  uint32_t rank;
  double time;
  std::string how;
  int cancel = 0;
  std::string exception;
};

v1::Report With(v1::Report report, const std::vector<Seen>& endings) {
  for (const Seen& seen : endings) {
    v1::Ending ending;
    ending.set_rank(seen.rank);
    ending.set_unix_seconds(seen.time);
    ending.set_how(seen.how);
    ending.set_cancel_signal(seen.cancel);
    ending.set_exception(seen.exception);
    AddEnding(ending, *report.mutable_endings());
  }
  PutFirstCauseFirst(report);
  return report;
}

v1::Report Wrapper(const Seen& seen, double start = 1) {
  return With(Account("witness", "failed", start, seen.time), {seen});
}

v1::Report Cancelled(uint32_t rank, double time) {
  return Wrapper({rank, time, "was killed by SIGTERM", SIGTERM});
}

// "exited 1, (cancelled 0,2)": the findings, with consequences in brackets.
std::string Verdict(const v1::Report& report) {
  return absl::StrJoin(report.findings(), ", ", [](std::string* text, const v1::Finding& finding) {
    const std::string words =
        absl::StrCat(finding.cause(), finding.ranks().empty() ? "" : " ", finding.ranks());
    *text += finding.consequence() ? "(" + words + ")" : words;
  });
}

std::list<v1::Record> RunsOf(const std::vector<v1::Report>& accounts) {
  std::list<v1::Record> records;
  for (const v1::Report& report : accounts) records.push_back(AccountOf(report));
  return Reconcile(records);
}

// The one run of these accounts. Its verdict must be the same if any of them is reconciled last, as
// happens when daemons hold different accounts.
v1::Report RunOf(const std::vector<v1::Report>& accounts) {
  const std::list<v1::Record> runs = RunsOf(accounts);
  EXPECT_EQ(runs.size(), 1);
  for (size_t late = 0; late < accounts.size(); ++late) {
    std::vector<v1::Report> early = accounts;
    early.erase(early.begin() + static_cast<ptrdiff_t>(late));
    std::vector<v1::Report> again = {accounts[late]};
    for (const v1::Record& run : RunsOf(early)) again.push_back(run.report());
    EXPECT_EQ(Verdict(RunsOf(again).front().report()), Verdict(runs.front().report())) << late;
  }
  return runs.front().report();
}

v1::Report LostWhileStuck() {
  v1::Report report = Account("root", "stuck", 2, 50, {Blame(Cause::kStraggler, {1})});
  report.set_stuck_seconds(40);
  MarkLost(report);
  return report;
}

TEST(FirstCause, TheLaunchersSignalsFollowFromAnExit) {
  const v1::Report run =
      RunOf({Cancelled(0, 5.1), Wrapper({1, 5, "exited with status 7"}), Cancelled(2, 5.1)});
  EXPECT_EQ(Verdict(run), "exited 1, (cancelled 0,2)");
  EXPECT_TRUE(run.findings(0).follows_job());
}

TEST(FirstCause, AStatusCountsAgainstTheHostOnlyWithASignOfHardware) {
  EXPECT_FALSE(Wrapper({1, 5, "exited with status 139"}).findings(0).follows_job());
  v1::Report report = Wrapper({1, 5, "exited with status 2"});
  report.mutable_endings(0)->add_stderr_lines("GPU 3: uncorrectable ECC error");
  proto::Redact(report);
  PutFirstCauseFirst(report);
  EXPECT_FALSE(report.findings(0).follows_job());
  EXPECT_THAT(report.DebugString(), Not(HasSubstr("GPU 3")));
}

TEST(FirstCause, RanksThatHandleTheSignalAreCancelledToo) {
  const v1::Report observer = Account("observer", "failed", 2, 62, {Blame(Cause::kExited, {0})});
  EXPECT_EQ(Verdict(With(observer,
                         {{0, 60, "exited with status 143"}, {1, 61, "exited with status 143"}})),
            "cancelled");
  v1::Report wrapper = Wrapper({0, 60, "exited with status 0", SIGTERM});
  wrapper.set_elapsed_seconds(70);
  EXPECT_EQ(Verdict(RunOf({Account("root", "finished", 2, 65), wrapper})), "cancelled");
}

TEST(FirstCause, ARootThatSawOnlyTheCancelledRankIsCorrected) {
  const v1::Report root =
      With(Account("root", "failed", 2, 6, {Blame(Cause::kExited, {2})}), {{2, 5.1}});
  EXPECT_EQ(Verdict(RunOf({root, Wrapper({1, 5, "exited with status 7"}), Cancelled(2, 5.1)})),
            "exited 1, (cancelled 2)");
}

TEST(FirstCause, AStallStaysBeforeItsCancel) {
  EXPECT_EQ(Verdict(LostWhileStuck()), "straggler 1, (cancelled)");
  const v1::Report run =
      RunOf({LostWhileStuck(), Cancelled(0, 60), Cancelled(1, 60), Cancelled(2, 60),
             Account("rank", "failed", 2, 60.05, {Blame(Cause::kExited, {0})})});
  EXPECT_EQ(Verdict(run), "straggler 1, (cancelled 0-2)");
  EXPECT_EQ(run.findings(1).detail(), "ended by SIGTERM after waiting 50s for rank 1");
}

TEST(FirstCause, ADeathDuringAStallDoesNotBlameTheAwaitedRank) {
  EXPECT_EQ(Verdict(RunOf({LostWhileStuck(), Wrapper({2, 60, "was killed by SIGKILL"}),
                           Cancelled(0, 60.1), Cancelled(1, 60.1)})),
            "exited 2, (cancelled 0-1)");
}

TEST(FirstCause, TheCancelOfAHealthyJobHasNoSuspect) {
  const v1::Report root = Account("root", "failed", 2, 61, {Blame(Cause::kExited, {2})});
  EXPECT_EQ(Verdict(RunOf({With(root, {{2, 60}}), Cancelled(0, 60), Cancelled(1, 60.01)})),
            "cancelled");
  EXPECT_EQ(Verdict(With(root, {{2, 60}, {0, 60.001}, {1, 60.3}})), "cancelled");
  EXPECT_EQ(Verdict(With(root, {{2, 60}, {0, 60.1}, {1, 60.1}})), "exited 2");
}

TEST(FirstCause, OneRankThatIsSignalledIsNamedButItsHostIsNot) {
  const v1::Report root = Account("root", "failed", 2, 61, {Blame(Cause::kExited, {2})});
  const v1::Report run = RunOf({With(root, {{2, 60}}), Cancelled(2, 60)});
  EXPECT_EQ(Verdict(run), "exited 2");
  EXPECT_TRUE(run.findings(0).follows_job());
}

TEST(FirstCause, ARankThatIsSlowToEndAfterItsExceptionStaysFirst) {
  const v1::Report observer =
      With(Account("observer", "failed", 2, 62, {Blame(Cause::kExited, {1})}),
           {{1, 60, "", 0, "ValueError: bad batch"}});
  const v1::Report run =
      RunOf({observer, Cancelled(1, 61), Cancelled(2, 61),
             Wrapper({0, 60.9, "exited with status 1", 0, "Connection closed by peer"})});
  EXPECT_EQ(Verdict(run), "exited 1, (cancelled 2)");
  EXPECT_TRUE(run.findings(0).follows_job());
}

TEST(FirstCause, AnExceptionFollowsTheJobUnlessItSpeaksOfHardware) {
  const auto finding = [](const char* exception) {
    return Wrapper({1, 5, "exited with status 1", 0, exception}).findings(0);
  };
  EXPECT_TRUE(finding("ValueError: bad batch 3").follows_job());
  EXPECT_FALSE(finding("RuntimeError: CUDA error: uncorrectable ECC error").follows_job());
  EXPECT_EQ(finding("RuntimeError: Connection closed by peer").confidence(), "unknown");
}

TEST(FirstCause, RedactionKeepsTheVerdictAndNoSecret) {
  v1::Report hidden = Wrapper({1, 5, "exited with status 1", 0, "KeyError: hunter2"});
  hidden.set_command("train --password hunter2");
  hidden.mutable_endings(0)->add_stderr_lines("hunter2");
  proto::Redact(hidden);
  const v1::Report run = RunOf({hidden, Cancelled(0, 5.1)});
  EXPECT_EQ(Verdict(run), "exited 1, (cancelled 0)");
  EXPECT_TRUE(run.findings(0).follows_job());
  EXPECT_THAT(run.DebugString(), Not(HasSubstr("hunter2")));
}

TEST(Accounts, RerunsAndOtherUsersRunsStayApart) {
  const v1::Report failed = Account("root", "failed", 2, 6, {Blame(Cause::kExited, {1})});
  v1::Report anothers = Wrapper({0, 5, "exited with status 3"});
  v1::Report mine = failed;
  anothers.set_uid(1);
  mine.set_uid(2);
  EXPECT_EQ(RunsOf({mine, anothers}).size(), 2);
  const auto runs =
      RunsOf({failed, Wrapper({1, 5, "exited with status 7"}), Account("root", "running", 6.5, 9),
              Account("witness", "running", 6.4, 9)});
  ASSERT_EQ(runs.size(), 2);
  EXPECT_EQ(runs.front().report().state(), "running");
  EXPECT_TRUE(runs.front().report().endings().empty());
  EXPECT_EQ(runs.back().report().endings_size(), 1);
}

TEST(Accounts, ARankThatEndedBeforeTheRootsAccountBeganIsOfThatRun) {
  const auto of_process = [](v1::Report report, int pid) {
    report.mutable_endings(0)->set_pid(pid);
    return report;
  };
  const auto root = [&](double time, int pid) {
    return of_process(With(Account("root", "failed", time, time, {Blame(Cause::kExited, {1})}),
                           {{1, time, "was killed by SIGKILL"}}),
                      pid);
  };
  const v1::Report witness = of_process(Wrapper({1, 2, "was killed by SIGKILL"}), 78);
  EXPECT_EQ(Verdict(RunOf({witness, root(2.02, 78)})), "exited 1");
  EXPECT_EQ(RunsOf({witness, root(2.02, 79)}).size(), 2);
  // A container that starts again has the same process ids.
  EXPECT_EQ(RunsOf({witness, root(60, 78)}).size(), 2);
}

TEST(Accounts, AProcessThatFailsAfterAnInitHasFinishedDoesNotFailThatInit) {
  const auto runs =
      RunsOf({Account("root", "finished", 2, 3), Wrapper({1, 50, "exited with status 7"})});
  ASSERT_EQ(runs.size(), 2);
  EXPECT_EQ(Verdict(runs.front().report()), "exited 1");
  EXPECT_EQ(runs.back().report().state(), "finished");
}

class ChronicleTest : public ::testing::Test {
 protected:
  // Looks at the job once a second. Returns how many warnings there were.
  int Pass(int seconds, bool stuck) {
    int warnings = 0;
    for (int second = 0; second < seconds; ++second) {
      now_ += 1s;
      v1::Report report = Account("", stuck ? "stuck" : "running", 0, 0);
      if (stuck) *report.add_findings() = Blame(Cause::kStraggler, {0});
      warnings += chronicle_.Review(report, stuck ? 2s + second * 1s : 0s, now_).warn ? 1 : 0;
    }
    return warnings;
  }

  std::vector<std::string> Kinds() const {
    v1::Report report;
    chronicle_.Complete(report, now_);
    std::vector<std::string> kinds;
    for (const v1::Event& event : report.timeline()) kinds.push_back(event.kind());
    return kinds;
  }

  Instant now_{1h};
  const Calendar calendar_{now_, 1000};
  Chronicle chronicle_{calendar_, "root", now_};
};

TEST_F(ChronicleTest, WarnsOnceOfALongStallAndForgetsShortOnes) {
  chronicle_.OnFormed(3, now_);
  for (int checkpoint = 0; checkpoint < 100; ++checkpoint)
    EXPECT_EQ(Pass(5, false) + Pass(5, true), 0);
  Pass(5, false);
  EXPECT_THAT(Kinds(), ElementsAre("formed"));
  EXPECT_EQ(Pass(100, true), 1);
  Pass(5, false);
  EXPECT_THAT(Kinds(), ElementsAre("formed", "stall", "finding", "resumed"));
}

TEST_F(ChronicleTest, KeepsTheStartAndTheEndOfALongTimeline) {
  chronicle_.OnFormed(3, now_);
  for (int stall = 0; stall < 100; ++stall) EXPECT_EQ(Pass(5, false) + Pass(20, true), 1);
  chronicle_.OnEnd(now_);
  const std::vector<std::string> kinds = Kinds();
  EXPECT_EQ(kinds.size(), 64);
  EXPECT_EQ(kinds.front() + " " + kinds.back(), "formed end");
}

TEST(LastWords, FindsTheUsersLineInTheLastTraceback) {
  const std::string traceback = R"(Traceback (most recent call last):
  File "old.py", line 1, in <module>
KeyError: 'caught'
[rank1]: Traceback (most recent call last):
[rank1]:   File "/src/train.py", line 12, in main
[rank1]:     step()
[rank1]:   File "/env/lib/python3.12/site-packages/torch/nn.py", line 9, in forward
[rank1]:     raise ValueError(
[rank1]: ValueError: bad batch 3
a warning at exit
)";
  EXPECT_EQ(cli::LastException(traceback), "ValueError: bad batch 3, at train.py:12 in main");
  std::string went_on = traceback;
  for (int step = 0; step < 30; ++step) went_on += "step\n";
  EXPECT_EQ(cli::LastException(went_on), "");
  EXPECT_THAT(
      cli::LastLines("mine\nmuster: FAILED  train\n\nRank 1 exited\nNext         look\nlast\n"),
      ElementsAre("mine", "last"));
  EXPECT_EQ(cli::LastException("Traceback (most recent call last):\n  File \""), "");
}

TEST(Program, IsNamedAfterItsScriptAndNeverAfterItsCode) {
  EXPECT_EQ(process::ScriptName({"/env/python3.12", "-u", "-W", "ignore", "src/train.py", "a"}),
            "train.py");
  EXPECT_EQ(process::ScriptName({"python", "-m", "lab.train"}), "lab.train");
  EXPECT_EQ(process::ScriptName({"python", "-uc", "password = 1"}), "python");
  EXPECT_EQ(process::ScriptName({"./train", "data.py"}), "train");
}

}  // namespace
}  // namespace muster::history
