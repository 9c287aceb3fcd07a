#include "client/core/hindsight.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "proto/diagnosis/joining.h"
#include "proto/report/finding.h"

namespace muster::client {

std::optional<v1::Finding> Predecessors::FindDead() const {
  std::map<uint32_t, std::string> dead;
  for (const auto& init : inits) dead.insert(init->dead.begin(), init->dead.end());
  std::vector<uint32_t> ranks;
  std::vector<uint32_t> former;
  if (former_ranks.empty()) {
    for (const auto& [rank, host] : dead) ranks.push_back(rank);
    former = ranks;
  }
  for (uint32_t rank = 0; rank < former_ranks.size() && !dead.empty(); ++rank) {
    if (!dead.contains(former_ranks[rank])) continue;
    ranks.push_back(rank);
    former.push_back(former_ranks[rank]);
  }
  if (ranks.empty()) return std::nullopt;
  v1::Finding finding = proto::MakeFinding(
      proto::Cause::kExited, proto::RankSet::Of(std::move(ranks)), proto::confidence::kObserved,
      former_ranks.empty()
          ? "its process has ended, as an earlier init saw"
          : absl::StrCat("the shrink counts on ", proto::RankSet::Of(former).Phrase(),
                         " of the init before it, whose process has ended"),
      former_ranks.empty() ? diagnosis::kAdviceAfterSuddenExit
                           : "shrink again, and exclude every rank that is gone");
  for (const uint32_t rank : former) {
    if (std::ranges::count(finding.hosts(), dead.at(rank)) == 0) finding.add_hosts(dead.at(rank));
  }
  return finding;
}

std::optional<v1::Finding> Predecessors::FindEnded(bool joined) const {
  if (!former_ranks.empty()) return std::nullopt;  // A shrink's parent still has its links.
  std::vector<uint32_t> ranks;
  std::string host;
  for (const auto& init : inits) {
    for (const auto& [rank, watch] : init->watches) {
      if (!(joined || rank == init->root_rank) || !watch.has_ended()) continue;
      ranks.push_back(rank);
      host = watch.host;
    }
  }
  if (ranks.empty()) return std::nullopt;
  v1::Finding finding = proto::MakeFinding(
      proto::Cause::kExited, proto::RankSet::Of(std::move(ranks)), proto::confidence::kObserved,
      "its process has ended since an earlier init", diagnosis::kAdviceAfterSuddenExit);
  finding.add_hosts(host);
  return finding;
}

std::optional<uint32_t> Predecessors::RootRank() const {
  if (!former_ranks.empty()) return 0;
  for (const auto& init : inits) {
    if (init->root_rank) return init->root_rank;
  }
  return std::nullopt;
}

}  // namespace muster::client
