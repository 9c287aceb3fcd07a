// Follows the waiting of stalled calls to its sources: links that are down, and stragglers.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "proto/diagnosis/communicator_view.h"
#include "proto/diagnosis/roster.h"

namespace muster::diagnosis {

struct Stall {
  Duration longest{0};
  Ranks waiting;
  // The members of all communicators to which the waiting leads. Only a rank among these can be
  // the cause.
  proto::RankSet involved;
  // The sources of the waiting, among the ranks that answer the root.
  std::optional<v1::Finding> link_down;
  std::optional<v1::Finding> stragglers;
};

// A communicator waits for the members that have not entered its stalled call. Such a member is a
// straggler, unless it is in a call of another communicator: then the waiting leads on to that one.
class WaitGraph {
 public:
  // Both must outlive the graph, and no rank may report meanwhile.
  WaitGraph(const Roster& roster, const CommunicatorViews& communicators);

  Stall ExplainAll() const;
  // Says nothing of communicators for which this one does not wait.
  Stall Explain(uint64_t communicator) const;

 private:
  Stall Follow(std::vector<uint64_t> pending) const;

  const Roster& roster_;
  const CommunicatorViews& communicators_;
  std::set<uint32_t> answering_;
  std::multimap<uint32_t, uint64_t> calls_;  // Each rank's communicators with a call in progress.
  std::set<uint32_t> in_foreign_call_;
};

}  // namespace muster::diagnosis
