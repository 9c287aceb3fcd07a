#include "daemon/observer/core/wait_graph.h"

#include <algorithm>
#include <boost/graph/compressed_sparse_row_graph.hpp>
#include <boost/graph/strong_components.hpp>
#include <set>
#include <unordered_map>

#include "daemon/observer/core/calls.h"
#include "daemon/observer/core/times.h"

namespace muster::observer {
namespace {

using v1::CallShape;
using v1::ObservedCall;

// A rank that has entered a call holds it up all the same if its process cannot do its part. One
// whose own call has failed has only noticed.
bool HoldsUp(const RankView& rank, const ObservedCall& call) {
  if (call.state() == ObservedCall::DONE || call.state() == ObservedCall::FAILED) return false;
  return call.queued() || !rank.seen() || rank.stopped() || rank.ended();
}

// Gloo lets a receive be longer than its send, and NCCL counts in bytes.
bool Fits(const CallShape& send, const CallShape& receive) {
  return send.count() < 0 || receive.count() < 0 || send.dtype() != receive.dtype() ||
         send.count() <= receive.count();
}

}  // namespace

WaitGraph::WaitGraph(const Scene& scene, bool after_failure)
    : scene_(scene),
      after_failure_(after_failure),
      world_size_(scene.ranks().size()),
      next_(world_size_),
      lacking_(world_size_) {
  std::map<Collective, Call> collectives;
  for (uint32_t rank = 0; rank < world_size_; ++rank) {
    const RankView& view = scene.ranks()[rank];
    std::set<uint64_t> groups;  // A group's later collectives wait for its oldest.
    for (const ObservedCall& call : view.snapshot.calls()) {
      const bool waits = IsWait(view, call);
      if (IsTransfer(call.shape())) {
        if (waits) AddTransfer({rank, &call});
      } else if (call.state() != ObservedCall::DONE) {
        Call& collective = collectives[{call.group(), call.sequence()}];
        collective.parties.push_back({rank, &call});
        if (waits && groups.insert(call.group()).second)
          collective.waiters.push_back({rank, &call});
      }
    }
  }
  for (auto& [collective, call] : collectives) {
    if (!call.waiters.empty()) AddCollective(collective, std::move(call));
  }
  for (uint32_t rank = 0; rank < world_size_; ++rank) {
    if (!next_[rank].empty()) waiting_.push_back(rank);
  }
}

bool WaitGraph::IsWait(const RankView& rank, const ObservedCall& call) const {
  if (!rank.seen() || rank.stopped() || call.queued()) return false;
  if (call.state() == ObservedCall::FAILED) return after_failure_;
  return !rank.ended() && BoundedDuration(call.waited_ms()) >= kStalled;
}

void WaitGraph::AddCollective(const Collective& collective, Call call) {
  const auto found = scene_.groups().find(collective.first);
  if (found == scene_.groups().end()) return;
  const GroupView& group = found->second;
  Ranks lacking;
  for (const GroupView::Seat& seat : group.seats) {
    if (seat.entered < collective.second) lacking.push_back(seat.rank);
  }
  const size_t entered = group.seats.size() - lacking.size();
  if (group.seats.size() < group.size) {
    std::set<uint32_t> opened;
    for (const GroupView::Seat& seat : group.seats) opened.insert(seat.rank);
    const Ranks members = scene_.MembersOf(collective.first).ToVector();
    std::ranges::copy_if(members, std::back_inserter(lacking), [&](uint32_t rank) {
      return rank < world_size_ && !opened.contains(rank);
    });
    call.lacks_unknown_members = members.size() < group.size;
  }
  const uint64_t signature = SignatureOf(call.parties[0].call->shape());
  for (const auto& [rank, its_call] : call.parties) {
    call.differs |= SignatureOf(its_call->shape()) != signature;
    if (!group.blind && HoldsUp(scene_.ranks()[rank], *its_call)) lacking.push_back(rank);
  }
  const bool completed_elsewhere = group.blind || entered > call.parties.size();
  AddCall(std::move(call), lacking, completed_elsewhere);
}

void WaitGraph::AddTransfer(const Party& waiter) {
  const ObservedCall& own = *waiter.call;
  const auto group = scene_.groups().find(own.group());
  // A receive from any source needs no rank in particular, and may well wait for ever.
  if (own.shape().peer() < 0 || group == scene_.groups().end()) return;
  Call call{.waiters = {waiter}, .parties = {waiter}};
  const int32_t peer = scene_.PeerOf(own);
  if (peer < 0) {
    call.lacks_unknown_members = true;
    return AddCall(std::move(call), {}, /*completed_elsewhere=*/false);
  }
  const RankView& other = scene_.ranks()[peer];
  const auto counterpart = std::ranges::find_if(other.snapshot.calls(), [&](const auto& theirs) {
    if (theirs.group() != own.group() || !IsTransfer(theirs.shape()) ||
        theirs.shape().kind() == own.shape().kind() || theirs.shape().tag() != own.shape().tag()) {
      return false;
    }
    // A receive from any source has no turn, and may be taking this very send.
    if (theirs.shape().peer() < 0) return theirs.state() != ObservedCall::DONE;
    return theirs.sequence() >= own.sequence() &&
           std::cmp_equal(scene_.PeerOf(theirs), waiter.rank);
  });
  if (counterpart == other.snapshot.calls().end()) {
    return AddCall(std::move(call), {static_cast<uint32_t>(peer)}, /*completed_elsewhere=*/false);
  }
  call.parties.push_back({static_cast<uint32_t>(peer), &*counterpart});
  const bool sends = own.shape().kind() == CallShape::SEND;
  call.differs =
      counterpart->shape().peer() >= 0 && counterpart->sequence() == own.sequence() &&
      !(sends ? Fits(own.shape(), counterpart->shape()) : Fits(counterpart->shape(), own.shape()));
  const bool blind = group->second.blind;
  AddCall(std::move(call), !blind && HoldsUp(other, *counterpart) ? Ranks(1, peer) : Ranks(),
          blind || counterpart->state() == ObservedCall::DONE);
}

void WaitGraph::AddCall(Call call, const Ranks& lacking, bool completed_elsewhere) {
  if (lacking.empty() && completed_elsewhere && !call.differs && !call.lacks_unknown_members) {
    // These ranks learn of completion late or never, so they are probably past the call.
    std::erase_if(call.waiters,
                  [](const Party& p) { return p.call->state() == ObservedCall::NEEDED; });
    if (call.waiters.empty()) return;
  }
  const auto node = static_cast<Node>(next_.size());
  for (const auto& [rank, its_call] : call.waiters) {
    next_[rank].push_back(node);
    longest_ = std::max(longest_, BoundedDuration(its_call->waited_ms()));
  }
  // Calls that differ cannot complete, whoever else arrives.
  next_.push_back(call.differs ? Ranks() : lacking);
  for (const uint32_t rank : next_.back()) lacking_[rank].push_back(node);
  calls_.push_back(std::move(call));
}

std::vector<std::vector<WaitGraph::Node>> WaitGraph::Sinks() const {
  std::vector<std::pair<Node, Node>> edges;
  for (Node from = 0; from < next_.size(); ++from) {
    for (const Node to : next_[from]) edges.emplace_back(from, to);
  }
  const boost::compressed_sparse_row_graph<> graph(boost::edges_are_sorted, edges.begin(),
                                                   edges.end(), next_.size());
  std::vector<size_t> component(next_.size());
  const size_t count = boost::strong_components(
      graph, boost::make_iterator_property_map(component.begin(), get(boost::vertex_index, graph)));
  std::vector<bool> awaited(count);
  std::vector<bool> waits(count);
  for (const auto& [from, to] : edges) {
    awaited[component[to]] = true;
    if (component[from] != component[to]) waits[component[from]] = true;
  }
  std::unordered_map<size_t, size_t> indexes;
  std::vector<std::vector<Node>> sinks;
  for (Node node = 0; node < next_.size(); ++node) {
    if (!awaited[component[node]] || waits[component[node]]) continue;
    const auto [index, added] = indexes.try_emplace(component[node], sinks.size());
    if (added) sinks.emplace_back();
    sinks[index->second].push_back(node);
  }
  return sinks;
}

}  // namespace muster::observer
