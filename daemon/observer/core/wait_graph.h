// Who waits for whom, across all groups and transfers. A rank leads to the calls that it is stalled
// in, and a call to the ranks that it lacks. Calls have nodes of their own, which keeps the graph
// linear in the number of ranks.
#pragma once

#include <map>
#include <vector>

#include "daemon/observer/core/scene.h"

namespace muster::observer {

class WaitGraph {
 public:
  // Nodes below the world size are ranks, and the rest are calls.
  using Node = uint32_t;
  struct Party {
    uint32_t rank;
    const v1::ObservedCall* call;
  };
  // A collective, or a transfer with its counterpart.
  struct Call {
    std::vector<Party> waiters;
    // Everyone who has the call open, waiting or not. For a transfer, also a counterpart that is
    // done.
    std::vector<Party> parties;
    bool differs = false;  // The parties' calls do not fit each other.
    bool lacks_unknown_members = false;
  };

  // With `after_failure`, a call that has failed counts as a wait too.
  WaitGraph(const Scene& scene, bool after_failure);

  bool IsRank(Node node) const { return node < world_size_; }
  const Call& CallAt(Node node) const { return calls_[node - world_size_]; }
  // The nodes that this one waits for, and the calls that wait for this rank.
  const std::vector<Node>& Next(Node node) const { return next_[node]; }
  const std::vector<Node>& CallsLacking(uint32_t rank) const { return lacking_[rank]; }

  // Where the waiting ends: each is a rank or a call that waits for nothing, or else a cycle.
  std::vector<std::vector<Node>> Sinks() const;
  // The ranks that wait, and for how long the first of them has.
  const Ranks& waiting() const { return waiting_; }
  Duration longest() const { return longest_; }

 private:
  using Collective = std::pair<uint64_t, uint64_t>;  // Group and sequence.

  bool IsWait(const RankView& rank, const v1::ObservedCall& call) const;
  void AddCollective(const Collective& collective, Call call);
  void AddTransfer(const Party& waiter);
  // Adds the node, unless the call turns out to be complete.
  void AddCall(Call call, const Ranks& lacking, bool completed_elsewhere);

  const Scene& scene_;
  const bool after_failure_;
  const uint32_t world_size_;
  std::vector<Call> calls_;
  std::vector<std::vector<Node>> next_;
  std::vector<std::vector<Node>> lacking_;
  Ranks waiting_;
  Duration longest_{};
};

}  // namespace muster::observer
