#include "proto/report/rank_set.h"

#include <algorithm>
#include <charconv>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace muster::proto {
namespace {

constexpr size_t kPhraseBytes = 60;

std::optional<uint32_t> ParseRank(absl::string_view text) {
  text = absl::StripAsciiWhitespace(text);
  uint32_t rank = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), rank);
  if (error != std::errc() || end != text.end() || rank >= RankSet::kLimit) return std::nullopt;
  return rank;
}

}  // namespace

absl::StatusOr<RankSet> RankSet::Parse(absl::string_view text) {
  RankSet set;
  if (text.empty()) return set;
  std::vector<Range> ranges;
  for (const absl::string_view item : absl::StrSplit(text, ',')) {
    const size_t dash = item.find('-');
    const std::optional<uint32_t> first = ParseRank(item.substr(0, dash));
    const std::optional<uint32_t> last =
        dash == absl::string_view::npos ? first : ParseRank(item.substr(dash + 1));
    if (!first || !last || *last < *first) {
      return absl::InvalidArgumentError(
          absl::StrCat("\"", absl::CHexEscape(item.substr(0, kPhraseBytes)),
                       "\" is not a rank or a rising range of ranks below ", kLimit));
    }
    if (ranges.size() == kLimit) return absl::InvalidArgumentError("the list of ranks is too long");
    ranges.push_back({.first = *first, .last = *last});
  }
  std::ranges::sort(ranges);
  for (const Range range : ranges) set.Append(range);
  return set;
}

RankSet RankSet::Of(std::vector<uint32_t> ranks) {
  std::ranges::sort(ranks);
  RankSet set;
  for (const uint32_t rank : ranks) set.Append({.first = rank, .last = rank});
  return set;
}

void RankSet::Append(Range range) {
  if (!ranges_.empty() && range.first <= uint64_t{ranges_.back().last} + 1) {
    ranges_.back().last = std::max(ranges_.back().last, range.last);
  } else {
    ranges_.push_back(range);
  }
}

bool RankSet::contains(uint32_t rank) const {
  const auto range = std::ranges::lower_bound(ranges_, rank, {}, &Range::last);
  return range != ranges_.end() && range->first <= rank;
}

size_t RankSet::size() const {
  size_t count = 0;
  for (const Range range : ranges_) count += size_t{range.last} - range.first + 1;
  return count;
}

RankSet RankSet::Complement(uint32_t world_size) const {
  RankSet rest;
  uint32_t next = 0;
  for (const Range range : ranges_) {
    if (range.first >= world_size) break;
    if (next < range.first) rest.Append({.first = next, .last = range.first - 1});
    next = std::min(range.last, world_size - 1) + 1;
  }
  if (next < world_size) rest.Append({.first = next, .last = world_size - 1});
  return rest;
}

std::vector<uint32_t> RankSet::ToVector() const {
  std::vector<uint32_t> ranks;
  ranks.reserve(size());
  for (const Range range : ranges_) {
    for (uint32_t rank = range.first; rank != range.last; ++rank) ranks.push_back(rank);
    ranks.push_back(range.last);
  }
  return ranks;
}

std::string RankSet::ToString() const {
  std::string text;
  for (const Range range : ranges_) {
    absl::StrAppend(&text, text.empty() ? "" : ",", range.first);
    if (range.last != range.first) absl::StrAppend(&text, "-", range.last);
  }
  return text;
}

std::string RankSet::Phrase() const {
  if (empty()) return "no ranks";
  std::string text = ToString();
  if (text.size() > kPhraseBytes) {
    text.resize(text.rfind(',', kPhraseBytes));
    absl::StrAppend(&text, ",... (", size(), " in all)");
  }
  return absl::StrCat(size() == 1 ? "rank " : "ranks ", text);
}

}  // namespace muster::proto
