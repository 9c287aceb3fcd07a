// Ranks grouped by the call that each has made, where all should have made the same.
#pragma once

#include <map>
#include <string>

#include "daemon/observer/core/scene.h"

namespace muster::observer {

class Camps {
 public:
  // Ranks with the same `key` are one camp. `call` is what a report shows for them.
  void Add(uint64_t key, const std::string& call, const Ranks& ranks);
  // Ranks outside the dispute that have made the camp's call. They count, and are not shown.
  void AddSupport(uint64_t key, size_t ranks);

  // Members whose call is not known yet, and who may join any camp.
  void AddUndecided(size_t ranks) { undecided_ += ranks; }

  bool split() const { return camps_.size() > 1; }
  bool tied() const;
  // The undecided members are enough to take the lead from the largest camp, or to break a tie.
  bool open() const;

  // Blames the ranks outside the largest camp, or in a tie everyone. The confidence is `unknown` if
  // the camps are tied or open.
  v1::Finding Blame(const Scene& scene, absl::string_view detail, absl::string_view advice) const;
  // Blames `suspects` whatever the camps' sizes are.
  v1::Finding Blame(const Scene& scene, const Ranks& suspects, absl::string_view confidence,
                    absl::string_view detail, absl::string_view advice) const;

 private:
  struct Camp {
    size_t weight() const { return ranks.size() + support; }

    std::map<std::string, Ranks> calls;  // The same call may come from several sites.
    Ranks ranks;
    size_t support = 0;
  };

  std::vector<const Camp*> SmallestFirst() const;

  std::map<uint64_t, Camp> camps_;
  size_t undecided_ = 0;
};

// For calls that differ at the same place in a group's order.
std::string AdviceOnMismatch(const v1::CallShape& one, const v1::CallShape& other);

}  // namespace muster::observer
