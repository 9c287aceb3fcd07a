#include "config/hosts.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "config/text.h"

namespace muster::config {
namespace {

// A peer's few bytes may expand to this much and no more.
constexpr size_t kMaxHosts = size_t{1} << 18;
constexpr size_t kMaxExpandedBytes = size_t{16} << 20;
constexpr size_t kMaxHostBytes = 255;
constexpr int64_t kMaxRanks = 1 << 21;
constexpr size_t kMaxDigits = 9;

absl::Status Malformed(absl::string_view item, absl::string_view why) {
  return absl::InvalidArgumentError(absl::StrCat(Quote(item), " ", why));
}

// Takes the text up to the next comma or space outside brackets.
absl::string_view NextItem(absl::string_view& text) {
  bool bracketed = false;
  size_t end = 0;
  for (; end < text.size(); ++end) {
    const char c = text[end];
    if (c == '[' || c == ']') bracketed = c == '[';
    if (bracketed) continue;
    if (c == ',') break;
    if (!absl::ascii_isspace(c)) continue;
    // Spaces around a colon do not end the item.
    const size_t next = std::min(text.find_first_not_of(" \t\r\n\v\f", end), text.size());
    if (!absl::EndsWith(text.substr(0, end), ":") && !absl::StartsWith(text.substr(next), ":"))
      break;
    end = next - 1;
  }
  const absl::string_view item = text.substr(0, end);
  text.remove_prefix(std::min(end + 1, text.size()));
  return Trim(item);
}

struct Range {
  uint32_t first = 0;
  uint32_t last = 0;
  int width = 0;
};

std::optional<Range> ParseRange(absl::string_view text) {
  const size_t dash = text.find('-');
  const absl::string_view first = Trim(text.substr(0, dash));
  const absl::string_view last =
      dash == absl::string_view::npos ? first : Trim(text.substr(dash + 1));
  Range range{.width = static_cast<int>(first.size())};
  if (first.size() > kMaxDigits || last.size() > kMaxDigits ||
      !absl::SimpleAtoi(first, &range.first) || !absl::SimpleAtoi(last, &range.last) ||
      range.last < range.first) {
    return std::nullopt;
  }
  return range;
}

// Literal text, then the numbers of the bracket that follows it, if one does.
struct Segment {
  absl::string_view text;
  std::vector<Range> ranges;
};

// Expands patterns within one budget, which is charged before anything is allocated.
class Expander {
 public:
  absl::StatusOr<std::vector<std::string>> Expand(absl::string_view pattern) {
    const absl::StatusOr<std::vector<Segment>> segments = Split(pattern);
    if (!segments.ok()) return segments.status();
    if (absl::Status status = Charge(pattern, *segments); !status.ok()) return status;
    std::vector<std::string> names;
    Emit(*segments, 0, "", names);
    return names;
  }

 private:
  static absl::StatusOr<std::vector<Segment>> Split(absl::string_view pattern) {
    if (pattern.empty()) return absl::InvalidArgumentError("a count has no host before it");
    std::vector<Segment> segments;
    for (absl::string_view rest = pattern; !rest.empty();) {
      if (segments.size() == kMaxHostBytes)
        return Malformed(pattern, "is too long for a host name");
      Segment& segment = segments.emplace_back(Segment{rest.substr(0, rest.find('['))});
      if (!std::ranges::all_of(segment.text, [](char c) {
            return absl::ascii_isalnum(c) || c == '-' || c == '.' || c == '_';
          })) {
        return Malformed(pattern, "is not a host name");
      }
      rest.remove_prefix(segment.text.size());
      if (rest.empty()) break;
      const size_t close = rest.find(']');
      if (close == absl::string_view::npos) return Malformed(pattern, "lacks a closing bracket");
      for (const absl::string_view text : absl::StrSplit(rest.substr(1, close - 1), ',')) {
        const std::optional<Range> range = ParseRange(text);
        if (!range) return Malformed(pattern, "has a bad range; write n[01-04,07]");
        segment.ranges.push_back(*range);
      }
      rest.remove_prefix(close + 1);
    }
    return segments;
  }

  absl::Status Charge(absl::string_view pattern, const std::vector<Segment>& segments) {
    size_t count = 1;
    size_t length = 0;
    for (const Segment& segment : segments) {
      size_t choices = segment.ranges.empty() ? 1 : 0;
      size_t digits = 0;
      for (const Range& range : segment.ranges) {
        choices += size_t{range.last} - range.first + 1;
        digits = std::max<size_t>({digits, size_t(range.width), absl::StrCat(range.last).size()});
      }
      count = std::min(count * std::min(choices, kMaxHosts + 1), kMaxHosts + 1);
      length += segment.text.size() + digits;
    }
    if (length > kMaxHostBytes) return Malformed(pattern, "is too long for a host name");
    hosts_ += count;
    bytes_ += count * length;
    if (hosts_ <= kMaxHosts && bytes_ <= kMaxExpandedBytes) return absl::OkStatus();
    return Malformed(pattern, absl::StrCat("takes the list past ", kMaxHosts, " hosts or ",
                                           kMaxExpandedBytes >> 20, " MiB of names"));
  }

  // NOLINTNEXTLINE(misc-no-recursion): Split bounds the depth.
  static void Emit(const std::vector<Segment>& segments, size_t index, const std::string& prefix,
                   std::vector<std::string>& names) {
    if (index == segments.size()) {
      names.push_back(prefix);
      return;
    }
    const Segment& segment = segments[index];
    if (segment.ranges.empty()) names.push_back(absl::StrCat(prefix, segment.text));
    for (const Range& range : segment.ranges) {
      for (uint32_t number = range.first; number <= range.last; ++number) {
        Emit(segments, index + 1,
             absl::StrFormat("%s%s%0*u", prefix, segment.text, range.width, number), names);
      }
    }
  }

  size_t hosts_ = 0;
  size_t bytes_ = 0;
};

// Gives the hosts without a count equal shares, the first ones any remainder, and cuts the list off
// at `world_size`.
std::vector<HostRun> ShareOut(std::vector<HostRun> runs, int world_size) {
  int64_t spare = world_size;
  for (const HostRun& run : runs) spare -= run.ranks;
  int64_t uncounted = std::ranges::count(runs, 0, &HostRun::ranks);
  std::vector<HostRun> result;
  int32_t left = world_size;
  for (HostRun& run : runs) {
    if (run.ranks == 0 && spare > 0) {
      run.ranks = static_cast<int32_t>((spare + uncounted - 1) / uncounted);
      spare -= run.ranks;
      --uncounted;
    }
    run.ranks = std::min(run.ranks, left);
    if (run.ranks <= 0) continue;
    left -= run.ranks;
    if (!result.empty() && result.back().host == run.host) {
      result.back().ranks += run.ranks;
    } else {
      result.push_back(std::move(run));
    }
  }
  return result;
}

// How many runs from `first` on have its count, and names that count up from its name.
size_t CountingRuns(const std::vector<HostRun>& runs, size_t first, size_t stem_size) {
  const absl::string_view name = runs[first].host;
  const absl::string_view digits = name.substr(stem_size);
  uint32_t number = 0;
  if (digits.size() >= kMaxDigits || !absl::SimpleAtoi(digits, &number)) return 1;
  size_t count = 1;
  while (first + count < runs.size() && runs[first + count].ranks == runs[first].ranks &&
         runs[first + count].host ==
             absl::StrFormat("%s%0*u", name.substr(0, stem_size), digits.size(), number + count)) {
    ++count;
  }
  return count;
}

}  // namespace

absl::StatusOr<std::vector<std::string>> ExpandHostList(absl::string_view text) {
  Expander expander;
  std::vector<std::string> hosts;
  for (text = Trim(text); !text.empty();) {
    const absl::string_view item = NextItem(text);
    if (item.empty()) continue;
    absl::StatusOr<std::vector<std::string>> names = expander.Expand(item);
    if (!names.ok()) return names.status();
    std::ranges::move(*names, std::back_inserter(hosts));
  }
  if (hosts.empty()) return absl::InvalidArgumentError("the list names no host");
  return hosts;
}

absl::StatusOr<std::vector<HostRun>> ParseHosts(absl::string_view text, int world_size) {
  Expander expander;
  std::vector<HostRun> runs;
  for (text = Trim(text); !text.empty();) {
    const absl::string_view item = NextItem(text);
    if (item.empty()) continue;
    const size_t colon = item.find(':');
    absl::StatusOr<int64_t> ranks = 0;
    if (colon != absl::string_view::npos)
      ranks = ParseInteger(item.substr(colon + 1), 1, kMaxRanks);
    if (!ranks.ok()) return Annotate(absl::StrCat("the count in ", Quote(item)), ranks.status());
    absl::StatusOr<std::vector<std::string>> names = expander.Expand(Trim(item.substr(0, colon)));
    if (!names.ok()) return names.status();
    for (std::string& name : *names)
      runs.push_back({std::move(name), static_cast<int32_t>(*ranks)});
  }
  if (runs.empty()) return absl::InvalidArgumentError("the list names no host");
  return ShareOut(std::move(runs), world_size);
}

std::string FormatHosts(const std::vector<HostRun>& runs) {
  std::string text;
  for (size_t i = 0; i < runs.size();) {
    const absl::string_view name = runs[i].host;
    const size_t stem_size = name.find_last_not_of("0123456789") + 1;
    const size_t count = CountingRuns(runs, i, stem_size);
    if (i > 0) text += ',';
    if (count == 1) {
      absl::StrAppend(&text, name);
    } else {
      absl::StrAppend(&text, name.substr(0, stem_size), "[", name.substr(stem_size), "-",
                      runs[i + count - 1].host.substr(stem_size), "]");
    }
    if (runs[i].ranks > 0) absl::StrAppend(&text, ":", runs[i].ranks);
    i += count;
  }
  return text;
}

}  // namespace muster::config
