
#include <algorithm>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "proto/report/finding.h"
#include "proto/report/rank_set.h"
#include "proto/report/render.h"
#include "proto/report/text.h"

namespace muster::proto {
namespace {

using std::chrono::milliseconds;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

TEST(RankSet, MergesWhatItIsGiven) {
  const RankSet set = RankSet::Of({7, 3, 6, 3});
  EXPECT_EQ(set.ToString(), "3,6-7");
  EXPECT_EQ(set.size(), 3);
  EXPECT_THAT(set.ToVector(), ElementsAre(3, 6, 7));
  EXPECT_TRUE(set.contains(6));
  EXPECT_FALSE(set.contains(5));
  EXPECT_FALSE(set.contains(8));
  EXPECT_EQ(RankSet::Parse("9,0-5, 2-3,6")->ToString(), "0-6,9");
  EXPECT_TRUE(RankSet::Parse("")->empty());
}

TEST(RankSet, RefusesBadText) {
  for (const char* text : {",", "1,", "-1", "3-2", "1-2-3", "a", "+1", "0-4294967295", "2097152"}) {
    EXPECT_FALSE(RankSet::Parse(text).ok()) << text;
  }
}

TEST(RankSet, ComplementStaysInTheWorld) {
  const RankSet set = RankSet::Of({0, 3, 6, 7});
  EXPECT_EQ(set.Complement(10).ToString(), "1-2,4-5,8-9");
  EXPECT_EQ(set.Complement(7).ToString(), "1-2,4-5");
  EXPECT_EQ(set.Complement(2).ToString(), "1");
  EXPECT_TRUE(set.Complement(0).empty());
}

TEST(RankSet, Phrases) {
  EXPECT_EQ(RankSet::Of({3}).Phrase(), "rank 3");
  EXPECT_EQ(RankSet::Of({3, 6, 7}).Phrase(), "ranks 3,6-7");
}

TEST(Report, PrintableEscapesAllButText) {
  EXPECT_EQ(Printable("nœud 节点 🙂"), "nœud 节点 🙂");
  EXPECT_EQ(Printable("a\n\x1b[2J\x7f"), R"(a\x0a\x1b[2J\x7f)");
  EXPECT_EQ(Printable("\xc2\x9b \xc0\x80 \xed\xa0\x80 \xe8\x8a"),
            R"(\xc2\x9b \xc0\x80 \xed\xa0\x80 \xe8\x8a)");
}

TEST(Report, Durations) {
  EXPECT_EQ(FormatDuration(milliseconds(250)), "250ms");
  EXPECT_EQ(FormatDuration(milliseconds(1500)), "1.5s");
  EXPECT_EQ(FormatDuration(milliseconds(2001)), "2s");
  EXPECT_EQ(FormatDuration(milliseconds(94'000)), "1m34s");
  EXPECT_EQ(FormatDuration(milliseconds(600'000)), "10m");
  EXPECT_EQ(FormatDuration(milliseconds(7'500'000)), "2h5m");
}

TEST(Report, HostsKeepTheirPadding) {
  EXPECT_EQ(CompressHosts({"g-10", "g-09", "g-07", "login", "g-07"}), "g-[07,09-10],login");
  EXPECT_EQ(CompressHosts({"n10", "n9", "n", "m1"}), "m1,n,n[9-10]");
  EXPECT_EQ(CompressHosts({"n1", "n02"}), "n[1,02]");
  EXPECT_EQ(CompressHosts({}), "");
}

v1::Report Example() {
  v1::Report report;
  report.set_job("train");
  report.set_attempt(3);
  report.set_state(state::kJoining);
  report.set_world_size(8);
  report.set_joined(6);
  report.set_elapsed_seconds(94);
  report.set_timeout_seconds(600);
  report.set_waiting("0-5");
  report.add_waiting_hosts("n1");
  report.add_waiting_hosts("n2");
  v1::Finding& finding = *report.add_findings();
  finding = MakeFinding(Cause::kCannotReachRoot, RankSet::Of({6, 7}), confidence::kObserved,
                        "both are dialling", "exclude n3");
  finding.add_hosts("n3");
  AddEvidence(finding, "error", "no reply");
  return report;
}

TEST(Report, HasThreeForms) {
  EXPECT_EQ(RenderText(Example()), R"(JOINING  train (attempt 3)  6 of 8 ranks, 1m34s of 10m

Ranks 6-7 on n3 cannot reach the root (observed)
  both are dialling
  error      no reply
  cause      cannot_reach_root

Waiting      ranks 0-5 on n[1-2]
Next         exclude n3
)");
  EXPECT_EQ(RenderLine(Example().findings(0)),
            "cannot_reach_root (EI0015): ranks 6-7 on n3 (observed): both are dialling; "
            "error: no reply; next: exclude n3");
  EXPECT_THAT(RenderJson(Example()), HasSubstr(R"("world_size":8,"joined":6,"findings":[{)"));
  EXPECT_THAT(RenderJson({}), HasSubstr(R"("joined":0,"findings":[])"));
}

TEST(Report, StaysSmallAndHarmlessAtAnyScale) {
  v1::Report report = Example();
  report.set_job("a\x1b[2J\n\xff");
  v1::Finding finding = report.findings(0);
  std::vector<uint32_t> odd;
  for (uint32_t rank = 1; rank < 20'000; rank += 2) {
    odd.push_back(rank);
    finding.add_hosts(absl::StrCat("n", rank));
    AddEvidence(finding, "error", "no reply");
  }
  finding.set_ranks(RankSet::Of(odd).ToString());
  finding.set_detail(std::string(10'000, '\n'));
  for (int i = 0; i < 5; ++i) *report.add_findings() = finding;

  const std::string text = RenderText(report);
  EXPECT_LE(std::ranges::count(text, '\n'), 24);
  EXPECT_LT(text.size(), 2000);
  EXPECT_THAT(text, HasSubstr("... (10000 in all)"));
  EXPECT_THAT(text, HasSubstr("... and 4 more"));
  EXPECT_THAT(text, Not(HasSubstr("\x1b")));
  EXPECT_LT(RenderLine(finding).size(), 1000);
  EXPECT_THAT(RenderJson(report), HasSubstr(R"("a\\x1b[2J\\x0a\\xff")"));
}

}  // namespace
}  // namespace muster::proto
