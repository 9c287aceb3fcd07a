// Follows the waiting of stalled calls to its sources: links that are down, stragglers, and
// subgroups whose members disagree.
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
  // If there is no such source: ranks that wait for each other to form different subgroups.
  std::optional<v1::Finding> differing_subgroups;
  std::set<uint64_t> subgroups;  // Those of that finding.
  // Failing that, the finding of FindMutualWait.
  std::optional<v1::Finding> mutual_wait;
};

// A communicator waits for the members that have not entered its stalled call. Such a member is a
// straggler, unless it is in a call of another communicator: then the waiting leads on to that one.
class WaitGraph {
 public:
  // Both must outlive the graph, and no rank may report meanwhile. `released` has the ranks that
  // were themselves held up until a moment ago, and how long ago. Such a rank is late for its next
  // call through no fault of its own.
  WaitGraph(const Roster& roster, const CommunicatorViews& communicators,
            std::map<uint32_t, Duration> released = {});

  Stall ExplainAll() const;
  // Says nothing of communicators for which this one does not wait.
  Stall Explain(uint64_t communicator) const;

 private:
  // Each rank that is awaited and in no call, with a communicator that waits for it.
  using Laggards = std::map<uint32_t, const CommunicatorView*>;

  Stall Follow(std::vector<uint64_t> pending) const;
  v1::Finding BlameStragglers(const Laggards& laggards, Duration longest) const;
  std::optional<v1::Finding> CompareSubgroups(const std::set<uint64_t>& subgroups) const;

  const Roster& roster_;
  const CommunicatorViews& communicators_;
  const std::map<uint32_t, Duration> released_;
  std::set<uint32_t> answering_;
  std::multimap<uint32_t, uint64_t> calls_;  // Each rank's communicators with a call in progress.
  std::set<uint32_t> in_foreign_call_;
};

// The members for which the communicator's stalled calls wait, and those that do not answer.
Ranks AwaitedIn(const CommunicatorView& communicator);

// Lists the communicator's members as evidence, unless they are all ranks of the init.
void AddGroup(const Roster& roster, const CommunicatorView& communicator, v1::Finding& finding);

}  // namespace muster::diagnosis
