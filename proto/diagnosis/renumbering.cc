#include "proto/diagnosis/renumbering.h"

#include <optional>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "proto/diagnosis/variables.h"
#include "proto/report/finding.h"

namespace muster::diagnosis {
namespace {

constexpr size_t kMaxListBytes = 2048;
constexpr absl::string_view kTooLong = "too many to list";

// Nothing if the list is only a mark, is malformed, or lacks one of `ranks`.
std::optional<std::vector<uint32_t>> Translate(absl::string_view list,
                                               std::vector<uint32_t> ranks) {
  std::vector<uint32_t> all;
  for (const absl::string_view text : absl::StrSplit(list, ',')) {
    const auto range = proto::RankSet::Parse(text);
    if (!range.ok() || all.size() + range->size() > proto::RankSet::kLimit) return std::nullopt;
    const std::vector<uint32_t> some = range->ToVector();
    all.insert(all.end(), some.begin(), some.end());
  }
  for (uint32_t& rank : ranks) {
    if (rank >= all.size()) return std::nullopt;
    rank = all[rank];
  }
  return ranks;
}

}  // namespace

std::string ListLaunchRanks(absl::string_view earlier, const std::vector<uint32_t>& survivors) {
  const std::optional<std::vector<uint32_t>> ranks =
      earlier.empty() ? survivors : Translate(earlier, survivors);
  if (!ranks) return std::string(kTooLong);
  std::string list;
  for (auto first = ranks->begin(); first != ranks->end();) {
    auto last = first;
    while (last + 1 != ranks->end() && last[1] == *last + 1) ++last;
    absl::StrAppend(&list, list.empty() ? "" : ",", *first);
    if (last != first) absl::StrAppend(&list, "-", *last);
    if (list.size() > kMaxListBytes) return std::string(kTooLong);
    first = last + 1;
  }
  return list;
}

void AddLaunchRanks(const v1::Profile& profile, v1::Finding& finding) {
  const std::string list = Noted(profile, kLaunchRanks);
  if (list.empty()) return;
  std::string text = "ranks are counted among the survivors of a shrink";
  const proto::RankSet suspects = proto::SuspectsOf(finding);
  if (const auto former = Translate(list, suspects.ToVector()); former && !former->empty()) {
    absl::StrAppend(&text, "; ", suspects.Phrase(), " began as ",
                    proto::RankSet::Of(*former).Phrase());
  }
  proto::AddEvidence(finding, "numbering", text);
}

}  // namespace muster::diagnosis
