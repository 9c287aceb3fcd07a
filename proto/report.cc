#include "proto/report.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <map>
#include <set>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "google/protobuf/util/json_util.h"

namespace muster::proto {
namespace {

using Strings = google::protobuf::RepeatedPtrField<std::string>;

constexpr size_t kMaxLines = 24;
constexpr int kMaxEvidence = 6;
constexpr size_t kWordBytes = 32;
constexpr size_t kNameBytes = 80;
constexpr size_t kSentenceBytes = 400;

constexpr char kBold[] = "1";
constexpr char kRed[] = "1;31";
constexpr char kGreen[] = "1;32";
constexpr char kYellow[] = "1;33";

struct Wording {
  absl::string_view cause;
  absl::string_view hccl_code;
  absl::string_view of_one;   // Follows "Rank 3".
  absl::string_view of_many;  // Follows "Ranks 3-4", where that differs.
};

// clang-format off
const auto kWordings = std::to_array<Wording>({
    {cause::kPortInUse, "EI0019", "cannot listen: the port is in use"},
    {cause::kResourceLimit, "", "ran into a resource limit"},
    {cause::kTransportUnavailable, "", "cannot use the transport"},
    {cause::kRootUnreachable, "EI0015", "cannot reach the root"},
    {cause::kUnauthorized, "", "could not prove the job's secret"},
    {cause::kStaleAttempt, "", "belongs to an earlier attempt", "belong to an earlier attempt"},
    {cause::kLate, "", "arrived too late"},
    {cause::kNeverConnected, "EI0015", "has not connected", "have not connected"},
    {cause::kDuplicateRank, "", "is claimed more than once", "are claimed more than once"},
    {cause::kSizeMismatch, "", "declares another world size", "declare another world size"},
    {cause::kVersionMismatch, "", "runs another version", "run another version"},
    {cause::kSettingMismatch, "", "has other settings", "have other settings"},
    {cause::kNotStarted, "EI0015", "has not started", "have not started"},
    {cause::kNotJoining, "EI0015", "runs but has not called init", "run but have not called init"},
    {cause::kCannotReachRoot, "EI0015", "cannot reach the root"},
    {cause::kWrongJob, "EI0015", "is joining another job", "are joining another job"},
    {cause::kHostSilent, "EI0015", "is missing and its host is silent", "are missing and their hosts are silent"},
    {cause::kExited, "", "exited"},
    {cause::kStopped, "", "is stopped", "are stopped"},
    {cause::kSilent, "", "has gone silent", "have gone silent"},
    {cause::kLinkDown, "", "has a link down", "have a link down"},
    {cause::kLinkSlow, "", "has a slow link", "have a slow link"},
    {cause::kStraggler, "", "keeps the others waiting", "keep the others waiting"},
    {cause::kCollectiveMismatch, "", "made a different call"},
    {cause::kLocalError, "", "failed locally"},
    {cause::kAborted, "", "aborted"},
});
// clang-format on

// Null for a cause that only a newer version knows.
const Wording* FindWording(absl::string_view cause) {
  const auto* found = std::ranges::find(kWordings, cause, &Wording::cause);
  return found == kWordings.end() ? nullptr : found;
}

bool IsContinuation(char byte) { return (static_cast<uint8_t>(byte) & 0xC0U) == 0x80U; }

// The length of the character that starts `text`, or 0 if it is malformed or not for showing.
size_t PrintableLength(absl::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return absl::ascii_isprint(lead) ? 1 : 0;
  const auto length = static_cast<size_t>(std::countl_one(lead));
  if (length < 2 || length > 4 || length > text.size()) return 0;
  uint32_t code = lead & (0x7FU >> length);
  for (size_t i = 1; i < length; ++i) {
    if (!IsContinuation(text[i])) return 0;
    code = code << 6U | (static_cast<uint8_t>(text[i]) & 0x3FU);
  }
  // Below these lie overlong forms and the C1 controls.
  constexpr std::array<uint32_t, 5> kLeast = {0, 0, 0xA0, 0x800, 0x10000};
  const bool valid = code >= kLeast[length] && code <= 0x10FFFF && (code < 0xD800 || code > 0xDFFF);
  const bool breaks_or_reorders =
      (code >= 0x2028 && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
  return valid && !breaks_or_reorders ? length : 0;
}

std::string Clip(absl::string_view text, size_t bytes) {
  std::string clipped = Printable(text.substr(0, bytes + 4));
  if (clipped.size() <= bytes) return clipped;
  while (IsContinuation(clipped[bytes])) --bytes;
  clipped.resize(bytes);
  return clipped + "...";
}

// "01-05,07" from strings of digits, which come shortest first and then in order.
std::string JoinNumbers(const std::set<std::pair<size_t, std::string>>& numbers) {
  std::vector<std::string> runs;
  std::string first;
  std::string successor;
  for (const auto& [width, digits] : numbers) {
    if (digits == successor) {
      runs.back() = absl::StrCat(first, "-", digits);
    } else {
      first = digits;
      runs.push_back(digits);
    }
    uint64_t value = 0;
    successor = absl::SimpleAtoi(digits, &value) ? absl::StrFormat("%0*d", width, value + 1) : "";
  }
  return absl::StrJoin(runs, ",");
}

// "ranks 3,6-7 on n[1-2]", or as much of that as is known.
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
  const Wording* wording = FindWording(finding.cause());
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
  return absl::StrCat(text, " (", Clip(finding.confidence(), kWordBytes),
                      finding.consequence() ? ", a consequence)" : ")");
}

std::string Paint(absl::string_view text, absl::string_view style, bool colour) {
  return colour ? absl::StrCat("\x1b[", style, "m", text, "\x1b[0m") : std::string(text);
}

std::string Seconds(double seconds) {
  constexpr double kLongest = 1e10;
  return FormatDuration(
      std::chrono::milliseconds(seconds > 0 ? std::llround(std::min(seconds, kLongest) * 1e3) : 0));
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
  if (!report.init().empty() && report.init() != "1") {
    parts.push_back("init " + Clip(report.init(), kWordBytes));
  }
  if (!parts.empty()) absl::StrAppend(&title, " (", absl::StrJoin(parts, ", "), ")");

  absl::StrAppend(&title, "  ", report.joined(), " of ", report.world_size(), " ranks");
  if (report.elapsed_seconds() > 0)
    absl::StrAppend(&title, ", ", Seconds(report.elapsed_seconds()));
  if (joining && report.timeout_seconds() > 0) {
    // The root counts from a moment after the rank does, which would make 10m read 9m59s.
    absl::StrAppend(&title, report.elapsed_seconds() > 0 ? " of " : ", 0s of ",
                    Seconds(std::ceil(report.timeout_seconds())));
  }
  return title;
}

// A blank line, the headline, and what supports it. The first finding's advice ends the report.
std::vector<std::string> FindingLines(const v1::Finding& finding, bool first, bool colour) {
  std::vector<std::string> lines = {"", Paint(Headline(finding), kBold, colour)};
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
  add("Waiting", Who(report.waiting(), report.waiting_hosts()));
  if (report.joined() > 1 && !report.last_arrival().empty()) {
    add("Arrivals", absl::StrCat("spread over ", Seconds(report.arrival_skew_seconds()),
                                 "; the last was rank ", report.last_arrival()));
  }
  add("Not checked", absl::StrJoin(report.not_checked(), "; "));
  if (!report.findings().empty()) add("Next", report.findings(0).next());
  return lines;
}

// Protobuf's JSON printer drops a string that is not UTF-8.
void MakePrintable(v1::Report& report) {
  std::vector<std::string*> texts = {report.mutable_job(), report.mutable_step(),
                                     report.mutable_init(), report.mutable_root()};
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

v1::Finding MakeFinding(absl::string_view cause, const RankSet& ranks, absl::string_view confidence,
                        std::string detail, std::string next) {
  detail = Printable(detail);
  next = Printable(next);
  v1::Finding finding;
  finding.set_cause(std::string(cause));
  finding.set_ranks(ranks.ToString());
  finding.set_confidence(std::string(confidence));
  finding.set_detail(std::move(detail));
  finding.set_next(std::move(next));
  return finding;
}

void AddEvidence(v1::Finding& finding, absl::string_view label, absl::string_view text) {
  v1::Evidence& evidence = *finding.add_evidence();
  evidence.set_label(Printable(label));
  evidence.set_text(Printable(text));
}

std::string Printable(absl::string_view text) {
  std::string out;
  out.reserve(text.size());
  while (!text.empty()) {
    const size_t length = PrintableLength(text);
    if (length == 0) absl::StrAppendFormat(&out, "\\x%02x", static_cast<uint8_t>(text[0]));
    out.append(text.data(), length);
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return out;
}

std::string FormatDuration(std::chrono::milliseconds duration) {
  const auto pair = [](int64_t count, const char* sixties, const char* ones) {
    return absl::StrCat(count / 60, sixties, count % 60 == 0 ? "" : absl::StrCat(count % 60, ones));
  };
  const int64_t ms = duration.count();
  if (ms <= 0) return "0s";
  if (ms < 1000) return absl::StrCat(ms, "ms");
  if (ms < 10'000 && ms % 1000 >= 100) return absl::StrCat(ms / 1000, ".", ms % 1000 / 100, "s");
  if (ms < 60'000) return absl::StrCat(ms / 1000, "s");
  if (ms < 3'600'000) return pair(ms / 1000, "m", "s");
  return pair(ms / 60'000, "h", "m");
}

std::string CompressHosts(const std::vector<std::string>& hosts) {
  // By prefix, and whether a number follows it.
  std::map<std::pair<std::string, bool>, std::set<std::pair<size_t, std::string>>> groups;
  for (const std::string& host : hosts) {
    if (host.empty()) continue;
    const size_t split = host.find_last_not_of("0123456789") + 1;  // npos wraps to 0.
    groups[{host.substr(0, split), split < host.size()}].emplace(host.size() - split,
                                                                 host.substr(split));
  }
  std::vector<std::string> items;
  for (const auto& [key, numbers] : groups) {
    items.push_back(numbers.size() == 1 ? key.first + numbers.begin()->second
                                        : absl::StrCat(key.first, "[", JoinNumbers(numbers), "]"));
  }
  return absl::StrJoin(items, ",");
}

std::string RenderLine(const v1::Finding& finding) {
  std::string line = Clip(finding.cause(), kWordBytes);
  const Wording* wording = FindWording(finding.cause());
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
  lines.insert(lines.end(), footer.begin(), footer.end());
  return absl::StrJoin(lines, "\n") + "\n";
}

std::string RenderJson(const v1::Report& report) {
  v1::Report printable = report;
  MakePrintable(printable);
  google::protobuf::util::JsonPrintOptions options;
  options.preserve_proto_field_names = true;
  options.always_print_primitive_fields = true;
  std::string json;
  // Fails only for types that a report does not have, such as Any.
  static_cast<void>(google::protobuf::util::MessageToJsonString(printable, &json, options));
  return json;
}

}  // namespace muster::proto
