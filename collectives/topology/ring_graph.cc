#include "collectives/topology/ring_graph.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "absl/strings/str_cat.h"

namespace muster::collectives {
namespace {

template <typename... Parts>
absl::Status Invalid(Parts... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

absl::Status CheckPermutation(std::span<const Rank> order, int size) {
  if (std::ssize(order) != size) {
    return Invalid("MUSTER_RING_ORDER lists ", order.size(), " ranks, but there are ", size);
  }
  std::vector<bool> seen(size);
  for (const Rank rank : order) {
    if (rank < 0 || rank >= size) {
      return Invalid("MUSTER_RING_ORDER lists rank ", rank, ", but the last is ", size - 1);
    }
    if (seen[rank]) return Invalid("MUSTER_RING_ORDER lists rank ", rank, " twice");
    seen[rank] = true;
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Ring> Ring::FromLinks(std::span<const Rank> prev, std::span<const Rank> next,
                                     Rank start) {
  const auto size = std::ssize(next);
  if (prev.size() != next.size() || start < 0 || start >= size) {
    return Invalid("the ring's links do not cover its ranks");
  }
  Ring ring;
  ring.order_.reserve(size);
  // Each rank has only one `prev`. So while every step agrees with `prev`, the only rank that the
  // walk can visit twice is the first, and no set of visited ranks is needed.
  Rank rank = start;
  while (ring.order_.empty() || rank != start) {
    ring.order_.push_back(rank);
    const Rank following = next[rank];
    if (following < 0 || following >= size) return Invalid("the ring ends at rank ", rank);
    if (prev[following] != rank) {
      return Invalid("rank ", following, " comes after rank ", rank, ", but its prev is ",
                     prev[following]);
    }
    rank = following;
  }
  if (ring.size() != size) {
    return Invalid("the ring closes after ", ring.size(), " of ", size, " ranks");
  }
  return ring;
}

Position Ring::Find(Rank rank) const {
  return static_cast<Position>(std::ranges::find(order_, rank) - order_.begin());
}

Rank Ring::At(Position position, int places) const {
  return order_[(static_cast<int>(position) + (places % size()) + size()) % size()];
}

absl::StatusOr<RingGraph> RingGraph::Build(std::span<const int32_t> host_of,
                                           std::span<const Rank> ring_order) {
  RingGraph graph;
  graph.host_of_.assign(host_of.begin(), host_of.end());
  absl::Status status = graph.GroupByHost();
  if (!status.ok()) return status;
  if (ring_order.empty()) {
    const int channels = graph.hosts() == 1 ? 1 : std::min(graph.largest_host_, kMaxChannels);
    for (int channel = 0; channel < channels && status.ok(); ++channel) {
      status = graph.AddRing(graph.ChainHosts(channel));
    }
  } else {
    status = CheckPermutation(ring_order, graph.size());
    if (status.ok()) status = graph.AddRing(ring_order);
  }
  if (!status.ok()) return status;
  return graph;
}

absl::Status RingGraph::GroupByHost() {
  if (host_of_.empty()) return Invalid("a communicator needs at least one rank");
  const auto [lowest, highest] = std::ranges::minmax(host_of_);
  if (lowest < 0 || highest >= size()) return Invalid("hosts must be numbered from 0 without gaps");
  std::vector<int32_t> counts(highest + 1);
  for (const int32_t host : host_of_) ++counts[host];
  smallest_host_ = std::ranges::min(counts);
  largest_host_ = std::ranges::max(counts);
  if (smallest_host_ == 0) return Invalid("hosts must be numbered from 0 without gaps");

  host_starts_ = {0};
  for (const int32_t count : counts) host_starts_.push_back(host_starts_.back() + count);
  std::vector<int32_t> free = host_starts_;
  by_host_.resize(size());
  for (Rank rank = 0; rank < size(); ++rank) by_host_[free[host_of_[rank]]++] = rank;
  return absl::OkStatus();
}

std::vector<Rank> RingGraph::ChainHosts(int channel) const {
  std::vector<Rank> order;
  order.reserve(size());
  for (int host = 0; host < hosts(); ++host) {
    const std::span<const Rank> ranks = ranks_on(host);
    std::ranges::rotate_copy(ranks, ranks.begin() + (channel % std::ssize(ranks)),
                             std::back_inserter(order));
  }
  return order;
}

absl::Status RingGraph::AddRing(std::span<const Rank> order) {
  std::vector<Rank> prev(size(), -1);
  std::vector<Rank> next(size(), -1);
  Rank last = order.back();
  for (const Rank rank : order) {
    next[last] = rank;
    prev[rank] = std::exchange(last, rank);
  }
  absl::StatusOr<Ring> ring = Ring::FromLinks(prev, next, order.front());
  if (!ring.ok()) return ring.status();
  rings_.push_back(*std::move(ring));
  return absl::OkStatus();
}

}  // namespace muster::collectives
