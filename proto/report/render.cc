#include "proto/report/render.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "google/protobuf/util/json_util.h"
#include "proto/report/finding.h"
#include "proto/report/nodes_init.h"
#include "proto/report/rounds.h"
#include "proto/report/text.h"

namespace muster::proto {
namespace {

using Strings = google::protobuf::RepeatedPtrField<std::string>;

constexpr size_t kMaxLines = 24;
constexpr int kMaxEvidence = 6;
constexpr int kMaxRounds = 5;
constexpr size_t kWordBytes = 32;
constexpr size_t kNameBytes = 80;
constexpr size_t kSentenceBytes = 400;

constexpr char kBold[] = "1";
constexpr char kRed[] = "1;31";
constexpr char kGreen[] = "1;32";
constexpr char kYellow[] = "1;33";

std::string QualifiedHeadline(const v1::Finding& finding) {
  return absl::StrCat(Headline(finding), " (", Clip(finding.confidence(), kWordBytes),
                      finding.consequence() ? ", a consequence)" : ")");
}

std::string Paint(absl::string_view text, absl::string_view style, bool colour) {
  return colour ? absl::StrCat("\x1b[", style, "m", text, "\x1b[0m") : std::string(text);
}

std::string Title(const v1::Report& report, bool colour) {
  const bool joining = report.state() == state::kJoining;
  const char* style = joining ? kYellow : kRed;
  if (report.state() == state::kRunning || report.state() == state::kFinished) style = kGreen;
  std::string title = Paint(Clip(absl::AsciiStrToUpper(report.state()), kWordBytes), style, colour);
  absl::StrAppend(&title, "  ", Clip(report.job(), kNameBytes));

  std::vector<std::string> parts;
  if (!report.step().empty()) parts.push_back("step " + Clip(report.step(), kWordBytes));
  if (report.attempt() > 0) parts.push_back(absl::StrCat("attempt ", report.attempt()));
  const bool of_nodes = report.init() == kRoundsInit;
  if (of_nodes && !report.rounds().empty()) {
    parts.push_back(absl::StrCat("round ", report.rounds().rbegin()->number()));
  } else if (!of_nodes && !report.init().empty() && report.init() != "1") {
    parts.push_back("init " + Clip(report.init(), kWordBytes));
  }
  if (!parts.empty()) absl::StrAppend(&title, " (", absl::StrJoin(parts, ", "), ")");

  absl::StrAppend(&title, "  ", report.joined(), " of ", report.world_size(),
                  of_nodes ? " nodes" : " ranks");
  if (report.elapsed_seconds() > 0)
    absl::StrAppend(&title, ", ", FormatSeconds(report.elapsed_seconds()));
  if (joining && report.timeout_seconds() > 0) {
    // The root counts from a moment after the rank does, which would make 10m read 9m59s.
    absl::StrAppend(&title, report.elapsed_seconds() > 0 ? " of " : ", 0s of ",
                    FormatSeconds(std::ceil(report.timeout_seconds())));
  }
  if (!report.program().empty() && report.program() != report.job()) {
    absl::StrAppend(&title, "  ", Clip(report.program(), kNameBytes));
  }
  return title;
}

// A blank line, the headline, and what supports it. The first finding's advice ends the report.
std::vector<std::string> FindingLines(const v1::Finding& finding, bool first, bool colour) {
  std::vector<std::string> lines = {"", Paint(QualifiedHeadline(finding), kBold, colour)};
  if (!finding.detail().empty()) lines.push_back("  " + Clip(finding.detail(), kSentenceBytes));
  const auto add = [&lines](absl::string_view label, absl::string_view text) {
    lines.push_back(
        absl::StrFormat("  %-9s  %s", Clip(label, kWordBytes), Clip(text, kSentenceBytes)));
  };
  const int shown = std::min(finding.evidence_size(), kMaxEvidence);
  for (int i = 0; i < shown; ++i) add(finding.evidence(i).label(), finding.evidence(i).text());
  if (shown < finding.evidence_size()) {
    add("...", absl::StrCat(finding.evidence_size() - shown, " more in the JSON report"));
  }
  add("cause", finding.cause());
  if (!first && !finding.next().empty()) add("next", finding.next());
  return lines;
}

std::vector<std::string> FooterLines(const v1::Report& report) {
  std::vector<std::string> lines;
  const auto add = [&lines](absl::string_view label, absl::string_view text) {
    if (text.empty()) return;
    if (lines.empty()) lines.emplace_back();
    lines.push_back(absl::StrFormat("%-11s  %s", label, Clip(text, kSentenceBytes)));
  };
  const auto& rounds = report.rounds();
  for (const v1::Round& round :
       std::ranges::subrange(rounds.end() - std::min(rounds.size(), kMaxRounds), rounds.end())) {
    add(absl::StrCat("Round ", round.number()),
        absl::StrCat(FormatTime(round.started_unix_seconds(), /*time_only=*/true), "  ",
                     Describe(round)));
  }
  add("Spares", CompressHosts({report.spares().begin(), report.spares().end()}));
  add("Benched", CompressHosts({report.benched().begin(), report.benched().end()}));
  add("Waiting", Who(report.waiting(), report.waiting_hosts()));
  if (report.joined() > 1 && !report.last_arrival().empty()) {
    add("Arrivals", absl::StrCat("spread over ", FormatSeconds(report.arrival_skew_seconds()),
                                 "; the last was rank ", report.last_arrival()));
  }
  if (report.started_unix_seconds() > 0) {
    add("Started",
        absl::StrCat(FormatTime(report.started_unix_seconds()), report.user().empty() ? "" : " by ",
                     report.user(), report.version().empty() ? "" : ", with Muster ",
                     report.version()));
  }
  add("Command", Clip(report.command(), 2 * kNameBytes));
  add("Not checked", absl::StrJoin(report.not_checked(), "; "));
  if (!report.findings().empty()) add("Next", report.findings(0).next());
  return lines;
}

// The latest events that fit into `room` lines, for a job in trouble.
std::vector<std::string> TimelineLines(const v1::Report& report, size_t room) {
  const auto& events = report.timeline();
  if (report.findings().empty() || report.state() == state::kJoining || events.empty() ||
      room < 2) {
    return {};
  }
  std::vector<std::string> lines = {""};
  const int shown = static_cast<int>(std::min<size_t>(events.size(), room - 1));
  for (const v1::Event& event : std::ranges::subrange(events.end() - shown, events.end())) {
    lines.push_back(absl::StrFormat("%-11s  %s",
                                    FormatTime(event.unix_seconds(), /*time_only=*/true),
                                    Clip(event.text(), kSentenceBytes)));
  }
  return lines;
}

// Protobuf's JSON printer drops a string that is not UTF-8.
void MakePrintable(v1::Report& report) {
  std::vector<std::string*> texts = {report.mutable_job(), report.mutable_step(),
                                     report.mutable_init(), report.mutable_root()};
  for (std::string& host : *report.mutable_hosts()) texts.push_back(&host);
  for (std::string& host : *report.mutable_waiting_hosts()) texts.push_back(&host);
  for (std::string& item : *report.mutable_not_checked()) texts.push_back(&item);
  for (v1::Finding& finding : *report.mutable_findings()) {
    texts.insert(texts.end(), {finding.mutable_detail(), finding.mutable_next()});
    for (std::string& host : *finding.mutable_hosts()) texts.push_back(&host);
    for (v1::Evidence& item : *finding.mutable_evidence()) texts.push_back(item.mutable_text());
  }
  for (std::string* text : texts) *text = Printable(*text);
}

}  // namespace

std::string Who(const std::string& ranks, const Strings& hosts) {
  std::string who;
  if (!ranks.empty()) {
    const absl::StatusOr<RankSet> set = RankSet::Parse(ranks);
    who = set.ok() ? set->Phrase() : absl::StrCat("ranks ", Clip(ranks, kNameBytes));
  }
  if (hosts.empty()) return who;
  const std::string names = CompressHosts({hosts.begin(), hosts.end()});
  absl::StrAppend(&who, who.empty() ? "on " : " on ", Clip(names, kNameBytes));
  if (names.size() > kNameBytes) absl::StrAppend(&who, " (", hosts.size(), " hosts)");
  return who;
}

std::string Headline(const v1::Finding& finding) {
  const CauseInfo* wording = FindCause(finding.cause());
  std::string text = Who(finding.ranks(), finding.hosts());
  if (wording == nullptr || finding.ranks().empty()) {
    text = absl::StrCat(Clip(finding.cause(), kWordBytes), text.empty() ? "" : " ", text);
    std::replace(text.begin(), std::ranges::find(text, ' '), '_', ' ');
  } else {
    const bool many = finding.ranks().find_first_of(",-") != std::string::npos;
    absl::StrAppend(&text, " ",
                    many && !wording->of_many.empty() ? wording->of_many : wording->of_one);
  }
  if (!text.empty()) text[0] = absl::ascii_toupper(static_cast<uint8_t>(text[0]));
  return text;
}

std::string RenderLine(const v1::Finding& finding) {
  std::string line = Clip(finding.cause(), kWordBytes);
  const CauseInfo* wording = FindCause(finding.cause());
  if (wording != nullptr && !wording->hccl_code.empty()) {
    absl::StrAppend(&line, " (", wording->hccl_code, ")");
  }
  const std::string who = Who(finding.ranks(), finding.hosts());
  absl::StrAppend(&line, who.empty() ? "" : ": ", who, " (", Clip(finding.confidence(), kWordBytes),
                  finding.consequence() ? ", a consequence" : "",
                  "): ", Clip(finding.detail(), kSentenceBytes));
  for (int i = 0; i < std::min(finding.evidence_size(), kMaxEvidence); ++i) {
    absl::StrAppend(&line, "; ", Clip(finding.evidence(i).label(), kWordBytes), ": ",
                    Clip(finding.evidence(i).text(), kSentenceBytes));
  }
  if (!finding.next().empty()) {
    absl::StrAppend(&line, "; next: ", Clip(finding.next(), kSentenceBytes));
  }
  return line;
}

std::string RenderText(const v1::Report& report, bool colour) {
  const std::vector<std::string> footer = FooterLines(report);
  std::vector<std::string> lines = {Title(report, colour)};
  for (int i = 0; i < report.findings_size(); ++i) {
    const std::vector<std::string> block = FindingLines(report.findings(i), i == 0, colour);
    const size_t notice = i + 1 < report.findings_size() ? 2 : 0;
    if (lines.size() + block.size() + notice + footer.size() > kMaxLines) {
      lines.emplace_back();
      lines.push_back(
          absl::StrCat("... and ", report.findings_size() - i, " more in the JSON report"));
      break;
    }
    lines.insert(lines.end(), block.begin(), block.end());
  }
  const size_t used = std::min(lines.size() + footer.size(), kMaxLines);
  std::ranges::move(TimelineLines(report, kMaxLines - used), std::back_inserter(lines));
  lines.insert(lines.end(), footer.begin(), footer.end());
  return absl::StrJoin(lines, "\n") + "\n";
}

std::string RenderJson(const v1::Report& report) {
  v1::Report printable = report;
  MakePrintable(printable);
  google::protobuf::util::JsonPrintOptions options;
  options.preserve_proto_field_names = true;
#if GOOGLE_PROTOBUF_VERSION < 5026000
  options.always_print_primitive_fields = true;
#else
  options.always_print_fields_with_no_presence = true;
#endif
  std::string json;
  // Fails only for types that a report does not have, such as Any.
  static_cast<void>(google::protobuf::util::MessageToJsonString(printable, &json, options));
  return json;
}

}  // namespace muster::proto
