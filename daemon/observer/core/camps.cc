#include "daemon/observer/core/camps.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace muster::observer {

constexpr int kMaxEvidence = 16;

void Camps::Add(uint64_t key, const std::string& call, const Ranks& ranks) {
  Camp& camp = camps_[key];
  for (Ranks* list : {&camp.ranks, &camp.calls[call]}) {
    list->insert(list->end(), ranks.begin(), ranks.end());
  }
}

void Camps::AddSupport(uint64_t key, size_t ranks) {
  if (const auto camp = camps_.find(key); camp != camps_.end()) camp->second.support += ranks;
}

std::vector<const Camps::Camp*> Camps::SmallestFirst() const {
  std::vector<const Camp*> sorted;
  for (const auto& [key, camp] : camps_) sorted.push_back(&camp);
  std::ranges::sort(sorted, {}, [](const Camp* c) { return std::pair(c->weight(), c->ranks[0]); });
  return sorted;
}

bool Camps::tied() const {
  const std::vector<const Camp*> sorted = SmallestFirst();
  return split() && sorted.back()->weight() == sorted[sorted.size() - 2]->weight();
}

bool Camps::open() const {
  const std::vector<const Camp*> sorted = SmallestFirst();
  return split() && undecided_ > 0 &&
         sorted.back()->weight() <= sorted[sorted.size() - 2]->weight() + undecided_;
}

v1::Finding Camps::Blame(const Scene& scene, absl::string_view detail,
                         absl::string_view advice) const {
  std::vector<const Camp*> blamed = SmallestFirst();
  const bool tie = tied();
  if (!tie) blamed.pop_back();
  Ranks suspects;
  for (const Camp* camp : blamed) {
    suspects.insert(suspects.end(), camp->ranks.begin(), camp->ranks.end());
  }
  if (!tie && !open()) return Blame(scene, suspects, proto::confidence::kObserved, detail, advice);
  return Blame(scene, suspects, proto::confidence::kUnknown,
               absl::StrCat(detail, ", and no side has a majority",
                            open() ? " without the members whose call is not known" : ""),
               advice);
}

v1::Finding Camps::Blame(const Scene& scene, const Ranks& suspects, absl::string_view confidence,
                         absl::string_view detail, absl::string_view advice) const {
  v1::Finding finding =
      scene.roster().Blame(proto::Cause::kCollectiveMismatch,
                           proto::RankSet::Of(suspects).ToVector(), confidence, detail, advice);
  for (const Camp* camp : SmallestFirst()) {
    for (const auto& [call, ranks] : camp->calls) {
      if (finding.evidence_size() < kMaxEvidence) proto::AddEvidence(finding, Phrase(ranks), call);
    }
  }
  return finding;
}

std::string AdviceOnMismatch(const v1::CallShape& one, const v1::CallShape& other) {
  if (one.kind() == other.kind() && (one.site() == other.site() || one.count() == other.count())) {
    return "give the call the same size, type, root and operator on every rank";
  }
  return "every rank must make the same calls in the same order: look for a branch on the rank or "
         "on data, and for unequal numbers of batches (even them out, or use DDP's join)";
}

}  // namespace muster::observer
