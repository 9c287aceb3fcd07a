#include "client/cli/run/last_words.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "proto/report/text.h"

namespace muster::cli {
namespace {

constexpr size_t kMaxLines = 12;
constexpr size_t kMaxLineBytes = 300;
// Warnings may follow a traceback while the process ends. More lines mean that it went on working.
constexpr size_t kMaxLinesAfterException = 20;

// Without the report that the job's observer may have printed there.
std::vector<absl::string_view> Lines(absl::string_view tail) {
  bool in_report = false;
  std::vector<absl::string_view> lines;
  for (absl::string_view line : absl::StrSplit(tail, '\n')) {
    line = absl::StripTrailingAsciiWhitespace(line);
    if (absl::StartsWith(line, "muster: FAILED  ")) in_report = true;
    if (!line.empty() && !in_report) lines.push_back(line.substr(line.rfind('\r') + 1));
    if (absl::StartsWith(line, "Next  ")) in_report = false;
  }
  return lines;
}

// "train.py:12 in main" for `  File "/src/train.py", line 12, in main`; else empty.
std::string Place(absl::string_view line) {
  if (!absl::ConsumePrefix(&line, "  File \"")) return "";
  const std::pair<absl::string_view, absl::string_view> file = absl::StrSplit(line, "\", line ");
  const std::pair<absl::string_view, absl::string_view> rest = absl::StrSplit(file.second, ", in ");
  return absl::StrCat(file.first.substr(file.first.rfind('/') + 1), ":", rest.first,
                      rest.second.empty() ? "" : " in ", rest.second);
}

bool IsLibrary(absl::string_view line) {
  return absl::StrContains(line, "-packages/") || absl::StrContains(line, "/lib/python3") ||
         absl::StrContains(line, "<frozen ");
}

}  // namespace

std::vector<std::string> LastLines(absl::string_view tail) {
  const std::vector<absl::string_view> lines = Lines(tail);
  std::vector<std::string> last;
  for (size_t i = lines.size() - std::min(lines.size(), kMaxLines); i < lines.size(); ++i) {
    last.push_back(proto::Clip(lines[i], kMaxLineBytes));
  }
  return last;
}

std::string LastException(absl::string_view tail) {
  constexpr absl::string_view kHeading = "Traceback (most recent call last):";
  const std::vector<absl::string_view> lines = Lines(tail);
  const auto heading = std::find_if(lines.rbegin(), lines.rend(), [&](absl::string_view line) {
    return absl::EndsWith(line, kHeading);
  });
  if (heading == lines.rend()) return "";
  // PyTorch puts "[rank1]: " before every line.
  const absl::string_view prefix = heading->substr(0, heading->size() - kHeading.size());
  std::string place;
  bool own = false;
  for (auto next = heading.base(); next != lines.end(); ++next) {
    const absl::string_view line = absl::StripPrefix(*next, prefix);
    if (const std::string here = Place(line); !here.empty() && (!own || !IsLibrary(line))) {
      place = here;
      own = !IsLibrary(line);
    }
    if (line.empty() || line[0] == ' ') continue;
    if (std::cmp_greater(lines.end() - next, kMaxLinesAfterException)) break;
    return proto::Clip(line, kMaxLineBytes) +
           (place.empty() ? "" : ", at " + proto::Clip(place, kMaxLineBytes));
  }
  return "";
}

}  // namespace muster::cli
