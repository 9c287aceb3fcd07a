#include "config/hosts.h"

#include <arpa/inet.h>

#include <algorithm>
#include <array>
#include <optional>
#include <span>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "config/address.h"
#include "config/limits.h"
#include "config/text.h"

namespace muster::config {
namespace {

// A few bytes from a peer may expand to this much and no more.
constexpr size_t kMaxHosts = size_t{1} << 18;
constexpr size_t kMaxExpandedBytes = size_t{16} << 20;
constexpr size_t kMaxDigits = 9;

absl::Status Malformed(absl::string_view item, absl::string_view why) {
  return absl::InvalidArgumentError(absl::StrCat(Quote(item), " ", why));
}

bool IsNumber(absl::string_view text) {
  return !text.empty() && std::ranges::all_of(text, absl::ascii_isdigit);
}

bool IsIpv6(absl::string_view text) {
  const auto is_plain = [](char c) { return IsHostNameCharacter(c) || c == ':' || c == '%'; };
  return absl::StrContains(text, ':') && std::ranges::all_of(text, is_plain) && IsIpAddress(text);
}

// What sinfo, pbsnodes, bhosts and kubectl print beside a node's name.
constexpr auto kNodeStates = std::to_array<absl::string_view>(
    {"alloc",   "allocated", "closed",   "comp",          "completing", "down",
     "drain",   "drained",   "draining", "drng",          "fail",       "free",
     "idle",    "inval",     "job-busy", "job-exclusive", "maint",      "mix",
     "mixed",   "nodelist",  "notready", "offline",       "ok",         "planned",
     "plnd",    "ready",     "reserved", "resv",          "unavail",    "unk",
     "unknown", "up"});

// What stands between two hosts in a list that is written as prose.
constexpr auto kProse = std::to_array<absl::string_view>({"-", "--", "and", "through", "to"});

// No host has a name like "10.0.0.2-4" or "10.0.0.256", although all of its characters are allowed.
bool IsBrokenAddress(absl::string_view name) {
  return absl::StrContains(name, '.') &&
         name.find_first_not_of("0123456789.-") == absl::string_view::npos && !IsIpAddress(name);
}

// Takes one item off `text`, and the white space after it. An item ends at a comma or at white
// space, except inside brackets or around a colon.
absl::string_view TakeItem(absl::string_view& text) {
  bool bracketed = false;
  size_t end = 0;
  for (; end < text.size() && (bracketed || text[end] != ','); ++end) {
    if (text[end] == '[' || text[end] == ']') bracketed = text[end] == '[';
    if (bracketed || !absl::ascii_isspace(text[end])) continue;
    const absl::string_view next = absl::StripLeadingAsciiWhitespace(text.substr(end));
    if (!absl::EndsWith(text.substr(0, end), ":") && !absl::StartsWith(next, ":")) break;
    end = text.size() - next.size() - 1;
  }
  const absl::string_view item = text.substr(0, end);
  text = absl::StripLeadingAsciiWhitespace(text.substr(end));
  return Trim(item);
}

// Takes the commas and white space before the next item off `text`. False if no item is left.
bool SkipToItem(absl::string_view& text) {
  text.remove_prefix(std::min(text.find_first_not_of(", \t\r\n\v\f"), text.size()));
  return !text.empty();
}

// `text` follows an item, and begins with an empty one that is not the last.
bool StartsWithGap(absl::string_view text) {
  const size_t next = text.find_first_not_of(", \t");
  return next != absl::string_view::npos && std::ranges::count(text.substr(0, next), ',') > 1;
}

// The numbers from `first` to `last`, padded with zeros to `width` digits.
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

// A pattern is a sequence of segments: literal text, then the ranges of the bracket that follows
// the text. Only the last segment may lack a bracket.
struct Segment {
  absl::string_view text;
  std::vector<Range> ranges;
};

absl::StatusOr<std::vector<Segment>> SplitPattern(absl::string_view pattern) {
  if (pattern.empty()) return absl::InvalidArgumentError("a count has no host before it");
  const absl::string_view address = absl::StripSuffix(absl::StripPrefix(pattern, "["), "]");
  if (IsIpv6(address)) return std::vector{Segment{address}};
  std::vector<Segment> segments;
  for (absl::string_view rest = pattern; !rest.empty();) {
    if (segments.size() == kMaxNameBytes) return Malformed(pattern, "is too long for a host name");
    Segment& segment = segments.emplace_back(Segment{rest.substr(0, rest.find('['))});
    if (!std::ranges::all_of(segment.text, IsHostNameCharacter)) {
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

struct Extent {
  size_t names = 1;  // Stops at kMaxHosts + 1, so that the product cannot overflow.
  size_t longest_name = 0;
};

Extent Measure(const std::vector<Segment>& segments) {
  Extent extent;
  for (const Segment& segment : segments) {
    size_t choices = segment.ranges.empty() ? 1 : 0;
    size_t digits = 0;
    for (const Range& range : segment.ranges) {
      choices += size_t{range.last} - range.first + 1;
      digits = std::max<size_t>({digits, size_t(range.width), absl::StrCat(range.last).size()});
    }
    extent.names = std::min(extent.names * std::min(choices, kMaxHosts + 1), kMaxHosts + 1);
    extent.longest_name += segment.text.size() + digits;
  }
  return extent;
}

// Appends a run for each name that begins with `prefix` and goes on as `segments` say.
// NOLINTNEXTLINE(misc-no-recursion): SplitPattern bounds the depth.
void Expand(std::span<const Segment> segments, const std::string& prefix, int32_t ranks,
            std::vector<HostRun>& runs) {
  if (segments.empty()) {
    runs.push_back({prefix, ranks});
    return;
  }
  const Segment& segment = segments.front();
  if (segment.ranges.empty()) runs.push_back({absl::StrCat(prefix, segment.text), ranks});
  for (const Range& range : segment.ranges) {
    for (uint32_t number = range.first; number <= range.last; ++number) {
      Expand(segments.subspan(1),
             absl::StrFormat("%s%s%0*u", prefix, segment.text, range.width, number), ranks, runs);
    }
  }
}

// Splits "n07" into "n" and "07". The second is empty where the name cannot go into a bracket.
std::pair<absl::string_view, absl::string_view> SplitOffNumber(absl::string_view name) {
  const size_t split = name.find_last_not_of("0123456789") + 1;  // npos wraps to 0.
  if (name.size() - split > kMaxDigits || IsIpv6(name)) return {name, ""};
  return {name.substr(0, split), name.substr(split)};
}

// Turns {"01", "02", "03", "07"} into "01-03,07".
std::string JoinNumbers(const std::vector<absl::string_view>& numbers) {
  std::vector<std::string> ranges;
  absl::string_view first;
  std::string successor;
  for (const absl::string_view digits : numbers) {
    if (digits == successor) {
      ranges.back() = absl::StrCat(first, "-", digits);
    } else {
      ranges.emplace_back(first = digits);
    }
    const int64_t value = ParseInteger(digits, 0, INT32_MAX).value_or(0);
    successor = absl::StrFormat("%0*d", digits.size(), value + 1);
  }
  return absl::StrJoin(ranges, ",");
}

}  // namespace

absl::Status HostList::Add(absl::string_view text) {
  for (text = Trim(text); SkipToItem(text);) {
    const absl::string_view item = TakeItem(text);
    absl::string_view rest = text;
    const absl::string_view next = TakeItem(rest);
    if (std::ranges::count(kNodeStates, absl::AsciiStrToLower(item)) != 0) {
      return Malformed(item, "is a node's state or a heading, not a host; list only the hosts");
    }
    if (std::ranges::count(kProse, absl::AsciiStrToLower(item)) != 0) {
      return Malformed(item, "is not a host; write a range as n[1-4], and a list as n1,n2");
    }
    const bool counted = IsNumber(next) && !IsNumber(item);
    if (counted) text = rest;
    if (absl::Status status = AddItem(item, counted ? next : ""); !status.ok()) return status;
    // An unset variable leaves such a gap, which would move every later host up.
    if (StartsWithGap(text)) return Malformed(item, "is followed by an empty item");
  }
  return absl::OkStatus();
}

absl::Status HostList::AddItem(absl::string_view item, absl::string_view lsf_count) {
  // "n1,2" might mean n1 and n2, or two ranks on n1. It surely does not mean a host named 2.
  if (IsNumber(item)) return Malformed(item, "is a number, not a host; write a count as HOST:N");
  const size_t mark =
      IsIpv6(item) ? absl::string_view::npos : item.find_first_of(":*", item.rfind(']') + 1);
  const bool marked = mark != absl::string_view::npos;
  if (marked && !lsf_count.empty()) return Malformed(item, "is followed by a second count");
  absl::StatusOr<int64_t> ranks = 0;
  if (marked || !lsf_count.empty()) {
    ranks = ParseInteger(marked ? item.substr(mark + 1) : lsf_count, 1, kMaxWorldSize);
  }
  if (!ranks.ok()) return Annotate(absl::StrCat("the count of ", Quote(item)), ranks.status());
  return AddPattern(Trim(item.substr(0, mark)), static_cast<int32_t>(*ranks));
}

absl::Status HostList::AddPattern(absl::string_view pattern, int32_t ranks) {
  const absl::StatusOr<std::vector<Segment>> segments = SplitPattern(pattern);
  if (!segments.ok()) return segments.status();
  const Extent extent = Measure(*segments);
  if (extent.longest_name > kMaxNameBytes) return Malformed(pattern, "is too long for a host name");
  name_bytes_ += extent.names * extent.longest_name;
  if (runs_.size() + extent.names > kMaxHosts || name_bytes_ > kMaxExpandedBytes) {
    return Malformed(pattern, absl::StrCat("takes the list past ", kMaxHosts, " hosts or ",
                                           kMaxExpandedBytes >> 20, " MiB of names"));
  }
  const size_t first = runs_.size();
  Expand(*segments, "", ranks, runs_);
  for (const HostRun& run : std::span(runs_).subspan(first)) {
    if (IsBrokenAddress(run.host) || absl::StrContains(run.host, "..")) {
      return Malformed(run.host,
                       "is neither an address nor a name; write a range as 10.0.0.[2-4] or n[2-4]");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<HostRun>> HostList::Finish() && {
  if (runs_.empty()) return absl::InvalidArgumentError("the list names no host");
  return std::move(runs_);
}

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

absl::StatusOr<std::vector<HostRun>> ParseHosts(absl::string_view text, int world_size) {
  HostList list;
  if (absl::Status status = list.Add(text); !status.ok()) return status;
  absl::StatusOr<std::vector<HostRun>> runs = std::move(list).Finish();
  if (!runs.ok()) return runs;
  return ShareOut(*std::move(runs), world_size);
}

std::string FormatHosts(const std::vector<HostRun>& runs) {
  std::vector<std::string> items;
  for (auto run = runs.begin(); run != runs.end();) {
    const HostRun& first = *run++;
    const auto [stem, digits] = SplitOffNumber(first.host);
    std::vector<absl::string_view> numbers = {digits};
    for (; !digits.empty() && run != runs.end() && run->ranks == first.ranks; ++run) {
      const auto [next_stem, next_digits] = SplitOffNumber(run->host);
      if (next_stem != stem || next_digits.empty()) break;
      numbers.push_back(next_digits);
    }
    std::string& item = items.emplace_back(first.host);
    if (numbers.size() > 1) item = absl::StrCat(stem, "[", JoinNumbers(numbers), "]");
    if (IsIpv6(first.host)) item = absl::StrCat("[", first.host, "]");
    if (first.ranks > 0) absl::StrAppend(&item, ":", first.ranks);
  }
  return absl::StrJoin(items, ",");
}

std::string ListHostsOfRanks(const std::vector<std::string>& hosts) {
  std::vector<HostRun> runs;
  for (const std::string& host : hosts) {
    if (runs.empty() || runs.back().host != host) runs.push_back({host, 0});
    ++runs.back().ranks;
  }
  const std::string list = FormatHosts(runs);
  const auto read_back = ParseHosts(list, static_cast<int>(hosts.size()));
  return read_back.ok() && *read_back == runs ? list : "";
}

std::string ShortName(absl::string_view host) {
  if (!IsIpAddress(host)) return absl::AsciiStrToLower(host.substr(0, host.find('.')));
  in6_addr bytes{};
  const std::string address(host.substr(0, host.find('%')));
  if (inet_pton(AF_INET6, address.c_str(), &bytes) != 1) return address;
  std::array<char, INET6_ADDRSTRLEN> text{};
  return inet_ntop(AF_INET6, &bytes, text.data(), text.size());
}

absl::StatusOr<std::vector<std::string>> ExpandHostList(absl::string_view text) {
  HostList list;
  for (text = Trim(text); SkipToItem(text);) {
    if (absl::Status status = list.AddPattern(TakeItem(text), 0); !status.ok()) return status;
  }
  absl::StatusOr<std::vector<HostRun>> runs = std::move(list).Finish();
  if (!runs.ok()) return runs.status();
  std::vector<std::string> hosts;
  for (HostRun& run : *runs) hosts.push_back(std::move(run.host));
  return hosts;
}

}  // namespace muster::config
