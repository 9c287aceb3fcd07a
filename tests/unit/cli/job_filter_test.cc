#include "client/cli/query/job_filter.h"

#include <utility>

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace muster::cli {
namespace {

using Match = JobFilter::Match;
using testing::HasSubstr;

absl::TimeZone Zone() { return absl::FixedTimeZone(3600); }
absl::Time Now() { return absl::FromCivil(absl::CivilSecond(2026, 3, 10, 9, 30, 0), Zone()); }

// The local time that `text` means, or the error.
std::string Since(absl::string_view text) {
  const absl::StatusOr<absl::Time> time = ParseSince(text, Now(), Zone());
  return time.ok() ? absl::FormatTime("%m-%d %H:%M:%S", *time, Zone())
                   : std::string(time.status().message());
}

TEST(ParseSince, ReadsWhatPeopleType) {
  for (const auto& [text, meant] : std::initializer_list<std::pair<const char*, const char*>>{
           {"2h", "03-10 07:30:00"},
           {" 2 Hours ago ", "03-10 07:30:00"},
           {"now-2hours", "03-10 07:30:00"},
           {"1h30m", "03-10 08:00:00"},
           {"7d", "03-03 09:30:00"},
           {"1 week", "03-03 09:30:00"},
           {"today", "03-10 00:00:00"},
           {"Yesterday", "03-09 00:00:00"},
           {"yesterday 8:15", "03-09 08:15:00"},
           {"09:00", "03-10 09:00:00"},
           {"22:00", "03-09 22:00:00"},
           {"2026-03-01", "03-01 00:00:00"},
           {"2026/3/1", "03-01 00:00:00"},
           {"2026-03-01 14:05", "03-01 14:05:00"},
           {"2026-03-01T14:05:09", "03-01 14:05:09"},
           {"2026-03-01T14:05:09.5Z", "03-01 15:05:09"},
           {"2026-03-01T14:05-05:00", "03-01 20:05:00"},
           {"2026-03-01 14:05:09 UTC", "03-01 15:05:09"},
       }) {
    EXPECT_EQ(Since(text), meant) << text;
  }
}

TEST(ParseSince, ReadsBackTheZoneThatReportsPrint) {
  absl::TimeZone berlin;
  ASSERT_TRUE(absl::LoadTimeZone("Europe/Berlin", &berlin));
  EXPECT_EQ(ParseSince("2026-03-10 09:30:00 CET", Now(), berlin).value(), Now());
  EXPECT_FALSE(ParseSince("2026-03-01 09:30:00 PST", Now(), berlin).ok());
}

TEST(ParseSince, DoesNotGuess) {
  for (const char* text : {" ", "7", "20260301", "01/02/2026", "01/02/03", "26-03-01", "2026-02-30",
                           "2026-03-01 2:05 pm", "2026-03-01 14", "25:00", "2 months", "-2h", "ago",
                           "infinite-past", "last tuesday"}) {
    EXPECT_THAT(Since(text), HasSubstr("is not a time")) << text;
  }
  EXPECT_THAT(Since("2026-03-11"), HasSubstr("in the future"));
}

Match Try(const FilterFlags& flags, const v1::Report& report) {
  return JobFilter::Create(flags, Now(), Zone()).value().Test(report);
}

// Ran for two hours, until one hour ago.
v1::Report Failed() {
  v1::Report report;
  report.set_state("failed");
  report.set_user("alice");
  report.set_uid(1000);
  report.set_started_unix_seconds(static_cast<double>(absl::ToUnixSeconds(Now())) - 3 * 3600);
  report.set_elapsed_seconds(2 * 3600);
  report.add_hosts("n1");
  report.add_hosts("N2.east");
  report.add_findings()->add_hosts("n9");
  return report;
}

TEST(JobFilter, AHostMatchesInAnySpellingAndEvenIfItNeverCame) {
  for (const char* hosts : {"n1", "n1.example.org", "n[2-4]", "n2.EAST", "n7,n9", "n7 n9"}) {
    EXPECT_EQ(Try({.hosts = hosts}, Failed()), Match::kYes) << hosts;
  }
  for (const char* hosts : {"n", "n10", "n[3-8]", "n2.west"}) {
    EXPECT_EQ(Try({.hosts = hosts}, Failed()), Match::kNo) << hosts;
  }
}

TEST(JobFilter, SinceLooksAtTheEnd) {
  v1::Report report = Failed();
  EXPECT_EQ(Try({.since = "61m"}, report), Match::kYes);
  EXPECT_EQ(Try({.since = "59m"}, report), Match::kNo);
  report.set_state("stuck");
  EXPECT_EQ(Try({.since = "59m"}, report), Match::kYes);
}

TEST(JobFilter, EveryFlagMustMatch) {
  EXPECT_EQ(Try({.users = "bob, alice", .states = "STUCK,Failed"}, Failed()), Match::kYes);
  EXPECT_EQ(Try({.users = "1000"}, Failed()), Match::kYes);
  EXPECT_EQ(Try({.users = "ali", .states = "failed"}, Failed()), Match::kNo);
  EXPECT_EQ(Try({.users = "alice", .states = "finished"}, Failed()), Match::kNo);
  EXPECT_FALSE(JobFilter::Create({.users = ","}, Now(), Zone()).ok());
}

TEST(JobFilter, AReportOfTheFirstReleaseMayNotTell) {
  v1::Report report;
  report.set_state("failed");
  report.add_waiting_hosts("n1");
  EXPECT_EQ(Try({.hosts = "n1"}, report), Match::kYes);
  EXPECT_EQ(Try({.hosts = "n2"}, report), Match::kCannotTell);
  EXPECT_EQ(Try({.since = "1d"}, report), Match::kCannotTell);
  EXPECT_EQ(Try({.users = "0"}, report), Match::kCannotTell);
  EXPECT_EQ(Try({.users = "alice", .states = "running"}, report), Match::kNo);
}

}  // namespace
}  // namespace muster::cli
