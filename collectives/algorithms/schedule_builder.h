// What the generators of schedules share.
#pragma once

#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "collectives/algorithms/schedule.h"

namespace muster::collectives {

constexpr Place Input(int chunk = 0) { return {Buffer::kInput, chunk}; }
constexpr Place Scratch(int chunk = 0) { return {Buffer::kScratch, chunk}; }
constexpr Place Output(int chunk = 0) { return {Buffer::kOutput, chunk}; }

class ScheduleBuilder {
 public:
  ScheduleBuilder(const RingGraph& graph, Rank self, const ScheduleKey& key)
      : graph_(graph), self_(self), key_(key) {}

  const RingGraph& graph() const { return graph_; }
  const Ring& ring() const { return graph_.ring(key_.channel); }
  int size() const { return graph_.size(); }
  Rank self() const { return self_; }
  int channel() const { return key_.channel; }
  Rank root() const { return key_.root; }
  bool in_place() const { return key_.in_place; }
  bool eager() const { return key_.protocol == Protocol::kEager; }
  // Counts in ranks, not in positions.
  Rank Shift(Rank rank, int by) const { return (rank + by + size()) % size(); }

  int round() const { return round_; }
  void Advance(int rounds = 1) { round_ += rounds; }

  void Send(Rank peer, Place src, Range range = {}) {
    Add({.action = Action::kSend, .wire = src.buffer, .peer = peer, .range = range, .src = src});
  }
  void Recv(Rank peer, Buffer wire, Place dst, Range range = {}) {
    Add({.action = Action::kRecv, .wire = wire, .peer = peer, .range = range, .dst = dst});
  }
  void RecvReduce(Rank peer, Buffer wire, Place src, Place dst, Range range = {},
                  Action order = Action::kRecvReduce) {
    Add({.action = order, .wire = wire, .peer = peer, .range = range, .src = src, .dst = dst});
  }
  void Copy(Place src, Place dst, Range range = {}) {
    Add({.action = Action::kCopy, .range = range, .src = src, .dst = dst});
  }
  void Reduce(Place src, Place dst) { Add({.action = Action::kReduce, .src = src, .dst = dst}); }
  // Moves this rank's own share from the input to the output, unless they are one.
  void Keep(int from, int to) {
    if (!in_place()) Copy(Input(from), Output(to));
  }

  std::vector<Step>& steps() { return steps_; }

 private:
  void Add(Step step) {
    step.round = round_;
    steps_.push_back(step);
  }

  const RingGraph& graph_;
  Rank self_;
  ScheduleKey key_;
  int round_ = 0;
  std::vector<Step> steps_;
};

// Adds one rank's steps of an all-reduce, for two ranks or more.
Shape AddAllReduce(ScheduleBuilder& builder, Algorithm algorithm);
// Adds one rank's steps of hier for another collective that Offers it.
Shape AddAcrossHosts(ScheduleBuilder& builder, Kind kind);

// The rounds of SpreadInTree among `size` ranks.
int TreeRounds(int size);
// Spreads a broadcast's data in a binomial tree: each round doubles the ranks that have the data,
// the furthest first. `rank_at` gives the tree's `size` ranks, of which the first has the data.
// `me` is this rank's index among those, or `size` if this rank only lets the rounds pass.
void SpreadInTree(ScheduleBuilder& builder, int size, int me, absl::FunctionRef<Rank(int)> rank_at);
// Where a broadcast's data is on this rank, once the rank has it.
inline Place Held(const ScheduleBuilder& b) { return b.self() == b.root() ? Input() : Output(); }

// The first round of an all-to-all. In place, it moves the blocks that are to be sent out of the
// way of those that will arrive. Returns where the block for rank 0 then is.
Place SetAsideBlocks(ScheduleBuilder& builder);

}  // namespace muster::collectives
