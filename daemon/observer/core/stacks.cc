#include "daemon/observer/core/stacks.h"

#include <algorithm>
#include <map>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "proto/report/text.h"

namespace muster::observer {
namespace {

using Frames = google::protobuf::RepeatedPtrField<std::string>;

constexpr size_t kMaxFrames = 100;
constexpr size_t kMaxFrameBytes = 512;
constexpr size_t kMaxPlacesQuoted = 2;

bool IsLibrary(const std::string& frame) {
  return frame.starts_with("<frozen ") || absl::StrContains(frame, "-packages/") ||
         absl::StrContains(frame, "/lib/python3") || absl::StrContains(frame, "/lib64/python3");
}

std::string WithoutFolders(const std::string& frame) { return frame.substr(frame.rfind('/') + 1); }

bool Mentions(const Frames& frames, absl::string_view text) {
  return std::ranges::any_of(frames, [&](const auto& f) { return absl::StrContains(f, text); });
}

// The innermost line of the user's own, with its caller, and the library's line if that is deeper.
std::string Place(const Frames& frames) {
  const auto own = std::ranges::find_if_not(frames, IsLibrary);
  if (own == frames.end()) return WithoutFolders(frames[0]);
  std::string place = WithoutFolders(*own);
  const auto caller = std::find_if_not(own + 1, frames.end(), IsLibrary);
  if (caller != frames.end() && !caller->starts_with('<')) {
    absl::StrAppend(&place, ", from ", WithoutFolders(*caller));
  }
  if (Mentions({frames.begin(), own}, "torch/utils/data/dataloader.py")) {
    absl::StrAppend(&place, ", waiting for its data loader");
  } else if (own != frames.begin()) {
    absl::StrAppend(&place, ", inside ", WithoutFolders(frames[0]));
  }
  return place;
}

}  // namespace

std::vector<std::string> ParseStack(absl::string_view dump) {
  std::vector<std::string> frames;
  for (absl::string_view line : absl::StrSplit(dump, '\n')) {
    // The main thread is the oldest, and so is listed last.
    if (absl::StartsWith(line, "Thread ") || absl::StartsWith(line, "Current thread "))
      frames.clear();
    if (!absl::ConsumePrefix(&line, "  File \"") || frames.size() == kMaxFrames) continue;
    const std::pair<absl::string_view, absl::string_view> parts = absl::StrSplit(line, "\", line ");
    if (absl::StrContains(parts.first, "/muster/observer/")) continue;
    frames.push_back(proto::Clip(absl::StrCat(parts.first, ":", parts.second), kMaxFrameBytes));
  }
  return frames;
}

std::vector<v1::Stack> GroupStacks(const std::vector<v1::Stack>& stacks) {
  std::map<std::string, std::pair<v1::Stack, Ranks>> groups;
  for (v1::Stack stack : stacks) {
    const Ranks ranks = RanksOf(stack);
    stack.clear_ranks();
    auto& [like, members] = groups[stack.SerializeAsString()];
    like = std::move(stack);
    members.insert(members.end(), ranks.begin(), ranks.end());
  }
  std::multimap<std::tuple<size_t, uint32_t, bool>, v1::Stack> sorted;
  for (auto& [key, group] : groups) {
    auto& [stack, members] = group;
    if (members.empty()) continue;
    const proto::RankSet ranks = proto::RankSet::Of(members);
    stack.set_ranks(ranks.ToString());
    sorted.emplace(std::tuple(ranks.size(), std::ranges::min(members), stack.of_children()), stack);
  }
  std::vector<v1::Stack> result;
  for (auto& [order, stack] : sorted) result.push_back(std::move(stack));
  return result;
}

void QuoteStacks(const std::vector<v1::Stack>& stacks, v1::Finding& finding) {
  const proto::RankSet suspects = proto::SuspectsOf(finding);
  v1::Finding quotes;
  for (const bool of_children : {false, true}) {
    std::map<std::string, Ranks> places;
    for (const v1::Stack& stack : stacks) {
      if (stack.of_children() != of_children || stack.frames().empty()) continue;
      // A data loader's worker that has no item to fetch is in none of the user's code.
      if (of_children && !Mentions(stack.frames(), "/_utils/fetch.py")) continue;
      for (const uint32_t rank : RanksOf(stack)) {
        if (suspects.contains(rank)) places[Place(stack.frames())].push_back(rank);
      }
    }
    size_t quoted = 0;
    for (const auto& [place, ranks] : places) {
      if (quoted++ == kMaxPlacesQuoted) break;
      const bool all = proto::RankSet::Of(ranks) == suspects;
      proto::AddConfidential(quotes, of_children ? "worker" : "at",
                             all ? place : absl::StrCat(Phrase(ranks), ": ", place));
    }
  }
  quotes.mutable_evidence()->MergeFrom(finding.evidence());
  finding.mutable_evidence()->Swap(quotes.mutable_evidence());
}

}  // namespace muster::observer
