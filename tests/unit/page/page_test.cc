#include "proto/page/page.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <limits>
#include <string>

#include "absl/strings/str_cat.h"
#include "google/protobuf/text_format.h"

namespace muster::page {
namespace {

using ::google::protobuf::FieldDescriptor;
using ::google::protobuf::Message;
using ::testing::AllOf;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

template <typename Proto>
Proto Parse(const std::string& text) {
  Proto proto;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &proto)) << text;
  return proto;
}

std::string Render(const std::string& report, const std::string& picture = "",
                   Medium medium = Medium::kFile) {
  return RenderJob(Parse<v1::Report>(report), Parse<v1::Picture>(picture), medium);
}

// What a reader sees of one section, with one space for each run of tags and white space.
std::string Text(const std::string& html, const std::string& section) {
  const size_t start = html.find("<section id=\"" + section + "\">");
  if (start == std::string::npos) return "";
  std::string text;
  bool in_tag = false;
  for (const char c : html.substr(start, html.find("</section>", start) - start)) {
    in_tag = in_tag || c == '<';
    if (!in_tag && c != ' ' && c != '\n') {
      text += c;
    } else if (!text.ends_with(' ')) {
      text += ' ';
    }
    in_tag = in_tag && c != '>';
  }
  return text;
}

constexpr char kStuck[] = R"(
    job: "train" state: "stuck" world_size: 4 joined: 4 waiting: "0-1,3"
    findings { cause: "straggler" ranks: "2" hosts: "n2" confidence: "observed" }
    findings { cause: "exited" ranks: "3" hosts: "n2" consequence: true })";
constexpr char kTwoHosts[] = R"(
    hosts { name: "n1" ranks: "0-1" } hosts { name: "n2" ranks: "2-3" }
    states { name: "waiting" ranks: "0-1,3" } states { name: "running" ranks: "2" })";

TEST(JobPage, MarksTheSuspectAndNotAConsequence) {
  EXPECT_THAT(
      Text(Render(kStuck, kTwoHosts), "grid"),
      AllOf(HasSubstr("! suspect, running 1 rank 2 on n2"),
            HasSubstr("‖ waiting 3 ranks 0-1,3 on n[1-2]"), HasSubstr("n1 ‖ 0 ‖ 1 n2 ! 2 ‖ 3")));
}

TEST(JobPage, WithoutAPictureShowsWhatTheReportKnows) {
  const std::string html = Render(kStuck);
  EXPECT_THAT(Text(html, "grid"), HasSubstr("host unknown ‖ 0 ‖ 1 n2 ! 2 ‖ 3"));
  EXPECT_THAT(Text(html, "waits"),
              HasSubstr("0-1,3 on n2 and unknown hosts waiting ! rank 2 on n2 (suspect)"));
  for (const char* section : {"timeline", "lateness", "stacks", "endings"}) {
    EXPECT_THAT(Text(html, section), IsEmpty()) << section;
  }
  EXPECT_THAT(html, Not(HasSubstr("1970")));
}

TEST(JobPage, AHealthyJobWithoutAPictureHasOnlyItsVerdict) {
  const std::string html = Render(R"(state: "finished" world_size: 4 joined: 4)");
  EXPECT_THAT(Text(html, "verdict"), HasSubstr("No rank is blamed"));
  EXPECT_THAT(Text(html, "grid") + Text(html, "waits"), IsEmpty());
}

TEST(JobPage, TheSuspectsWaitAndStackComeFirstAmongMany) {
  std::string picture = kTwoHosts;
  for (int i = 0; i < 100; ++i) {
    picture += R"( waits { ranks: "0" call: "recv" awaited: "1" } stacks { ranks: "0" })";
  }
  picture += R"( waits { ranks: "1" call: "barrier" awaited: "2" seconds: 50 }
                 stacks { ranks: "2" state: "running" frames: "a.py:1 in load" })";
  const std::string html = Render(kStuck, picture);
  EXPECT_THAT(Text(html, "waits"),
              AllOf(HasSubstr("whom ‖ rank 1 on n1 barrier waiting for 50s ! rank 2 on n2"),
                    HasSubstr("And 85 more")));
  EXPECT_THAT(Text(html, "stacks"), HasSubstr("first ! rank 2 on n2: running a.py:1 in load"));
}

TEST(JobPage, RanksAreNotCalledSuspectsBecauseOneOfThemIs) {
  const std::string html =
      Render(kStuck, absl::StrCat(kTwoHosts, R"(waits { ranks: "0" awaited: "2-3" })"));
  EXPECT_THAT(Text(html, "waits"), AllOf(HasSubstr("ranks 2-3 on n2"), Not(HasSubstr("suspect"))));
}

TEST(JobPage, AnEndingSaysWhetherMemoryRanOut) {
  const auto ending = [](const char* memory) {
    return Text(Render(absl::StrCat("endings { rank: 1 signal: 9 ", memory, "}")), "endings");
  };
  EXPECT_THAT(ending("out_of_memory: true"), HasSubstr("recorded an out-of-memory kill"));
  EXPECT_THAT(ending("out_of_memory: false"), HasSubstr("recorded no out-of-memory kill"));
  EXPECT_THAT(ending(""), Not(HasSubstr("memory")));
}

TEST(JobPage, OnlyALiveJobsServedPageReloads) {
  const auto reloads = HasSubstr(R"(http-equiv="refresh")");
  EXPECT_THAT(Render(kStuck, "", Medium::kServed), reloads);
  EXPECT_THAT(Render(R"(state: "failed")", "", Medium::kServed), Not(reloads));
  EXPECT_THAT(Render(kStuck, "", Medium::kFile), Not(reloads));
}

TEST(JobPage, OneLateRankOfManyIsNamedAndAnUnmeasuredOneIsNot) {
  v1::Picture picture;
  for (int rank = 0; rank < 10'000; ++rank) picture.add_arrival_ms(100);
  picture.set_arrival_ms(7777, 9000);
  picture.set_arrival_ms(0, -1);
  const std::string html =
      RenderJob(Parse<v1::Report>("world_size: 10000"), picture, Medium::kFile);
  EXPECT_THAT(Text(html, "lateness"),
              AllOf(HasSubstr("median 100ms; not known for 1 of"),
                    HasSubstr("rank 7777 9s rank 1 "), Not(HasSubstr("outside calls"))));
  EXPECT_THAT(html, HasSubstr(R"(style="height:100%" title="rank 7777: 9s")"));
}

TEST(JobPage, StaysSmallWhenEveryOtherHostOfAHugeJobDiffers) {
  constexpr int kHosts = 12'288;
  v1::Picture picture;
  std::string even;
  std::string odd;
  for (int host = 0; host < kHosts; ++host) {
    const std::string ranks = absl::StrCat(8 * host, "-", 8 * host + 7);
    v1::Picture::Host& entry = *picture.add_hosts();
    entry.set_name(absl::StrCat("gpu-", host));
    entry.set_ranks(ranks);
    absl::StrAppend(host % 2 == 0 ? &even : &odd, host < 2 ? "" : ",", ranks);
  }
  picture.MergeFrom(
      Parse<v1::Picture>(absl::StrCat("states { name: 'waiting' ranks: '", even,
                                      "' } states { name: 'exited' ranks: '", odd, "' }")));
  const std::string html = RenderJob(
      Parse<v1::Report>(R"(world_size: 98304 findings { cause: "silent" ranks: "98303" })"),
      picture, Medium::kFile);
  EXPECT_LT(html.size(), 200'000);
  EXPECT_THAT(Text(html, "grid"),
              AllOf(HasSubstr("stand out: gpu-12287 98296-98303 × × × × × × × ! "),
                    HasSubstr("And 6,120 more")));
}

TEST(JobPage, BearsNonsenseFromAPeer) {
  auto report = Parse<v1::Report>(R"(
      world_size: 3 waiting: "7-" elapsed_seconds: nan started_unix_seconds: inf
      findings { ranks: "1-2000000" } findings { ranks: "x" } endings { rank: 4000000000 }
      timeline { unix_seconds: -inf } timeline { unix_seconds: nan })");
  const auto picture = Parse<v1::Picture>(R"(
      hosts { name: "a" ranks: "0-9" } hosts { name: "b" ranks: "0" } hosts { name: "c" }
      states { name: "novel" ranks: "0-5" } waits { ranks: "9" awaited: "-" seconds: nan }
      arrival_ms: [2147483647, -2147483648, 0, 5, 5] busy: [0, 0] stacks { ranks: "99" })");
  for (const uint32_t size : {0U, 3U, std::numeric_limits<uint32_t>::max()}) {
    report.set_world_size(size);
    const std::string html = RenderJob(report, picture, Medium::kFile);
    EXPECT_THAT(html, EndsWith("</html>\n"));
    EXPECT_LT(html.size(), 50'000);
  }
}

// Gives every text field the value `text`, also those that a later schema adds. Lists of ranks get
// a rank instead, or the page would leave their owners out.
void FillEveryField(Message& message, const std::string& text) {
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  for (int i = 0; i < message.GetDescriptor()->field_count(); ++i) {
    const FieldDescriptor* field = message.GetDescriptor()->field(i);
    if (field->cpp_type() == FieldDescriptor::CPPTYPE_STRING) {
      const std::string value = field->name() == "ranks" || field->name() == "awaited" ? "0" : text;
      field->is_repeated() ? reflection.AddString(&message, field, value)
                           : reflection.SetString(&message, field, value);
    } else if (field->message_type() != nullptr && field->is_repeated()) {
      FillEveryField(*reflection.AddMessage(&message, field), text);
    }
  }
}

TEST(Pages, TextFromAJobStaysText) {
  constexpr char kText[] = "<z>\"'&{{job}}\x1b\xff";
  google::protobuf::RepeatedPtrField<v1::Report> reports;
  v1::Picture picture;
  FillEveryField(*reports.Add(), kText);
  FillEveryField(picture, kText);
  reports[0].set_world_size(2);
  for (const std::string& html :
       {RenderJob(reports[0], picture, Medium::kServed), RenderOverview(reports, kText)}) {
    EXPECT_THAT(html, HasSubstr("&lt;z&gt;&quot;&apos;&amp;{{job}}\\x1b\\xff"));
    for (const char* raw : {"<z", "z>", "\"'", "\x1b", "\xff"}) {
      EXPECT_THAT(html, Not(HasSubstr(raw)));
    }
  }
}

TEST(Overview, PutsStuckJobsFirstAndLinksToEachRun) {
  const auto answer = Parse<v1::Answer>(R"(
      reports { job: "old" state: "finished" }
      reports { job: "fine" state: "running" }
      reports { job: "a b&c/ü" state: "stuck" stuck_seconds: 49 step: "0" attempt: 2 run: "r1" })");
  const std::string html = RenderOverview(answer.reports(), "n1");
  EXPECT_THAT(Text(html, "jobs"), ::testing::ContainsRegex("stuck 49s .* fine .* old "));
  EXPECT_THAT(html,
              HasSubstr(R"("job?name=a%20b%26c%2F%C3%BC&amp;step=0&amp;attempt=2&amp;run=r1")"));
}

TEST(Overview, ListsTheBlamedHostAndCountsTheOthers) {
  v1::Answer answer;
  for (const char* job : {"a", "b", "c"}) {
    *answer.add_reports() = Parse<v1::Report>(absl::StrCat("job: '", job, R"('
        state: "failed" world_size: 3 joined: 3 hosts: ["n1", "n2", "n3"]
        findings { cause: "exited" ranks: "1" hosts: "n2" confidence: "observed" })"));
  }
  EXPECT_THAT(Text(RenderOverview(answer.reports(), "n1"), "hosts"),
              AllOf(HasSubstr("n2 suspect 3 3 exited 3"), HasSubstr("never blamed: 2"),
                    Not(HasSubstr("n3"))));
}

}  // namespace
}  // namespace muster::page
