// The hier schedules of all-gather, reduce-scatter, broadcast and all-to-all. No block enters or
// leaves a host twice, and a host talks to the hosts in the order of the rings.
#include <algorithm>
#include <vector>

#include "collectives/algorithms/schedule_builder.h"

namespace muster::collectives {
namespace {

// The hosts as one rank sees them. A host is given by how far it lies after that rank's.
class HostRing {
 public:
  HostRing(const RingGraph& graph, Rank rank)
      : graph_(graph),
        host_(graph.host_of(rank)),
        me_(static_cast<int>(std::ranges::find(ranks(0), rank) - ranks(0).begin())) {}

  int hosts() const { return graph_.hosts(); }
  // The rank's index among those of its host.
  int me() const { return me_; }
  std::span<const Rank> ranks(int host) const {
    return graph_.ranks_on((host_ + host + hosts()) % hosts());
  }
  int size(int host) const { return static_cast<int>(ranks(host).size()); }
  // The rank of `host` that carries the block of any host's index-th rank.
  Rank Carrier(int host, int index) const { return ranks(host)[index % size(host)]; }
  // The index of the rank that many places on, or back, within the own host.
  int Neighbour(int places) const { return (me_ + places + size(0)) % size(0); }

 private:
  const RingGraph& graph_;
  int host_;
  int me_;
};

// In round r a host holds the blocks of the host r before it. Their carriers hand them to the
// host's other ranks and to the next host, unless that is the host from which they came.
Shape AllGather(ScheduleBuilder& b) {
  const HostRing ring(b.graph(), b.self());
  const int local = ring.size(0);
  b.Keep(0, b.self());
  for (int round = 0; round < ring.hosts(); ++round, b.Advance()) {
    const std::span<const Rank> owners = ring.ranks(-round);
    const auto held = [&](int index) { return round == 0 ? Input() : Output(owners[index]); };
    for (int distance = 1; distance < local; ++distance) {
      for (int index = ring.me(); index < std::ssize(owners); index += local) {
        b.Send(ring.Carrier(0, ring.Neighbour(distance)), held(index));
      }
      for (int index = ring.Neighbour(-distance); index < std::ssize(owners); index += local) {
        b.Recv(ring.Carrier(0, index), Buffer::kOutput, Output(owners[index]));
      }
    }
    if (round == ring.hosts() - 1) continue;
    for (int index = ring.me(); index < std::ssize(owners); index += local) {
      b.Send(ring.Carrier(1, index), held(index));
    }
    const std::span<const Rank> coming = ring.ranks(-round - 1);
    for (int index = ring.me(); index < std::ssize(coming); index += local) {
      b.Recv(ring.Carrier(-1, index), Buffer::kOutput, Output(coming[index]));
    }
  }
  return {.span = b.round()};
}

// The all-gather backwards. A block's sum starts at the host after its owner's. Each host adds its
// ranks' inputs at the block's carrier, and passes the sum on in the next round.
Shape ReduceScatter(ScheduleBuilder& b) {
  const HostRing ring(b.graph(), b.self());
  const int local = ring.size(0);
  const int most_carried = ((b.graph().largest_host() - 1) / b.graph().smallest_host()) + 1;
  const auto partial = [&](int round, int index) {
    return Scratch(((round % 2) * most_carried) + (index / local));
  };
  for (int round = 0; round < ring.hosts(); ++round, b.Advance()) {
    const std::span<const Rank> owners = ring.ranks(-round - 1);
    for (int distance = 1; distance < local; ++distance) {
      for (int index = ring.Neighbour(distance); index < std::ssize(owners); index += local) {
        b.Send(ring.Carrier(0, index), Input(owners[index]));
      }
      for (int index = ring.me(); index < std::ssize(owners); index += local) {
        const Place sum = partial(round, index);
        b.RecvReduce(ring.Carrier(0, ring.Neighbour(-distance)), Buffer::kInput,
                     distance == 1 ? Input(owners[index]) : sum, sum);
      }
    }
    if (round == 0) continue;
    // A host of one rank has added nothing up in the first round, and so sends its input.
    const std::span<const Rank> summed = ring.ranks(-round);
    for (int index = ring.me(); index < std::ssize(summed); index += local) {
      b.Send(ring.Carrier(1, index),
             round == 1 && local == 1 ? Input(summed[index]) : partial(round - 1, index));
    }
    const Buffer wire = round == 1 && ring.size(-1) == 1 ? Buffer::kInput : Buffer::kScratch;
    for (int index = ring.me(); index < std::ssize(owners); index += local) {
      const Place sum = partial(round, index);
      b.RecvReduce(ring.Carrier(-1, index), wire, local == 1 ? Input(owners[index]) : sum,
                   round == ring.hosts() - 1 ? Output() : sum);
    }
  }
  return {.scratch = 2 * most_carried, .span = b.round()};
}

// Spreads the data from the first of `ranks`. Does nothing on other ranks.
void SpreadAmong(ScheduleBuilder& b, const std::vector<Rank>& ranks) {
  const auto me = static_cast<int>(std::ranges::find(ranks, b.self()) - ranks.begin());
  SpreadInTree(b, static_cast<int>(ranks.size()), me, [&](int index) { return ranks[index]; });
}

// The data passes from the root's host to one carrier on each other host, and on from there within
// the host: eagerly in trees, and otherwise along chains. Channels differ in their carriers.
Shape Broadcast(ScheduleBuilder& b) {
  const RingGraph& graph = b.graph();
  const HostRing from_root(graph, b.root());
  const int host =
      (graph.host_of(b.self()) - graph.host_of(b.root()) + graph.hosts()) % graph.hosts();
  // The places from the root to the rank at which the data leaves the root's host.
  const int exit = b.eager() ? 0 : b.channel() % from_root.size(0);
  std::vector<Rank> carriers = {from_root.Carrier(0, from_root.me() + exit)};
  for (int next = 1; next < graph.hosts(); ++next) {
    carriers.push_back(from_root.Carrier(next, b.channel()));
  }
  std::vector<Rank> local(from_root.ranks(host).begin(), from_root.ranks(host).end());
  std::ranges::rotate(local, std::ranges::find(local, host == 0 ? b.root() : carriers[host]));
  if (b.self() == b.root()) b.Keep(0, 0);
  if (b.eager()) {
    SpreadAmong(b, carriers);
    SpreadAmong(b, local);
    return {.span = TreeRounds(graph.hosts()) + TreeRounds(graph.largest_host())};
  }
  const auto me = static_cast<int>(std::ranges::find(local, b.self()) - local.begin());
  if (b.self() != b.root()) {
    b.Advance((host == 0 ? 0 : exit + host) + me - 1);
    b.Recv(me == 0 ? carriers[host - 1] : local[me - 1], Buffer::kOutput, Output());
    b.Advance();
  }
  if (b.self() == carriers[host] && host + 1 < graph.hosts()) b.Send(carriers[host + 1], Held(b));
  if (me + 1 < std::ssize(local)) b.Send(local[me + 1], Held(b));
  return {.span = 2};
}

// Every block goes straight to its rank, as in mesh. But all ranks of a host send to one host after
// another, each host to a different one, so that no host's link has to take several hosts at once.
Shape AllToAll(ScheduleBuilder& b) {
  const HostRing ring(b.graph(), b.self());
  const int largest = b.graph().largest_host();
  const Place blocks = SetAsideBlocks(b);
  b.Keep(b.self(), b.self());
  for (int host = 0; host < ring.hosts(); ++host) {
    for (int distance = host == 0 ? 1 : 0; distance < largest; ++distance) {
      if (const int to = (ring.me() + distance) % largest; to < ring.size(host)) {
        b.Send(ring.Carrier(host, to), blocks + ring.Carrier(host, to));
      }
      if (const int from = (ring.me() - distance + largest) % largest; from < ring.size(-host)) {
        b.Recv(ring.Carrier(-host, from), Buffer::kInput, Output(ring.Carrier(-host, from)));
      }
    }
  }
  return {.scratch = b.size(), .span = 2};
}

}  // namespace

Shape AddAcrossHosts(ScheduleBuilder& builder, Kind kind) {
  if (kind == Kind::kReduceScatter) return ReduceScatter(builder);
  if (kind == Kind::kBroadcast) return Broadcast(builder);
  return kind == Kind::kAllToAll ? AllToAll(builder) : AllGather(builder);
}

}  // namespace muster::collectives
