#include "collectives/algorithms/cost_model.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>

#include "collectives/algorithms/schedule.h"

namespace muster::collectives {
namespace {

// Where a host's ranks share one link, more channels than this spread the load no better, and each
// has its own schedule to keep. On a fabric each rank has NICs of its own, so all channels are
// used.
constexpr int kUsualChannels = 4;

// What an algorithm asks of its busiest rank.
struct Load {
  double rounds = 0;
  double messages = 0;
  double bytes = 0;  // In multiples of the buffer.
  double peers = 1;
};

// The cost, in microseconds, of a round, a message and a byte on some medium. The costs within a
// host are fitted to measurements.
struct Path {
  double round;
  double message;
  double byte;
  double shared;     // For every message on the host, whose ranks share its memory.
  double footprint;  // How much each further peer's buffers, in the caches, slow every byte.

  double Cost(const Load& load, double bytes, double host_messages = 0) const {
    return (load.rounds * round) + (load.messages * message) + (host_messages * shared) +
           (load.bytes * bytes * byte * (1 + ((load.peers - 1) * footprint)));
  }
};

constexpr Path kSharedMemory{
    .round = 0.6, .message = 0.1, .byte = 1.0 / 8000, .shared = 0.1, .footprint = 0.1};
constexpr Path kLoopback{.round = 2, .message = 1, .byte = 1.0 / 2000, .shared = 2};
// Where ranks take turns on the cores, a round costs a context switch, and what counts is the work
// of all ranks, not that of the busiest.
constexpr Path kCrowdedMemory{.round = 2.1, .message = 0.4, .byte = 1.0 / 5200, .footprint = 0.07};
constexpr Path kCrowdedLoopback{.round = 2.1, .message = 12, .byte = 1.0 / 1700, .footprint = 0.02};
// From edition 1, the buffers for this many peers of each rank fit the caches of a crowded host.
constexpr int kCachedPeers = 7;
// For more ranks than this, a board is not worth a link between every two.
constexpr int kMostFannedRanks = 16;
constexpr Path Network(double byte) { return {.round = 15, .message = 5, .byte = byte}; }
// 10 Gbit/s, for TCP and for providers whose devices give no rate.
constexpr double kAssumedBytesPerSecond = 1250e6;

double NetworkByte(const FabricTraits* fabric) {
  const bool known = fabric != nullptr && fabric->host_bytes_per_second > 0;
  return 1e6 /
         (known ? static_cast<double>(fabric->host_bytes_per_second) : kAssumedBytesPerSecond);
}

// An eager all-reduce does its additions on every rank.
constexpr double kRedundantSums = 1.25;

double Log2(int size) { return std::bit_width(size - 1U); }

Load AllReduceLoad(Algorithm algorithm, bool eager, int size) {
  const double peers = size - 1;
  const double twice = 2 * peers / size;
  if (algorithm == Algorithm::kRing) return {2 * peers, 2 * peers, twice};
  if (algorithm == Algorithm::kMesh) {
    return eager ? Load{1, peers, peers * kRedundantSums, peers} : Load{2, 2 * peers, twice, peers};
  }
  const double extra = std::has_single_bit(static_cast<unsigned>(size)) ? 0 : 2;
  const double log = Log2(size) - (extra / 2);
  if (eager) return {log + extra, log + extra, (log + extra) * kRedundantSums, Log2(size)};
  return {(2 * log) + extra, (2 * log) + extra, twice + extra, Log2(size)};
}

Load FlatLoad(Kind kind, Algorithm algorithm, bool eager, int size) {
  if (IsAllReduce(kind)) return AllReduceLoad(algorithm, eager, size);
  const double peers = size - 1;
  const double log = Log2(size);
  if (CountsWholeBuffer(kind)) {
    if (algorithm == Algorithm::kRing) return {peers, peers, eager ? peers : 1};
    return algorithm == Algorithm::kRdh ? Load{log, log, log, log} : Load{1, peers, peers, peers};
  }
  if (algorithm == Algorithm::kRing) return {peers, peers, peers / size};
  // Rdh also copies everything through scratch memory.
  return algorithm == Algorithm::kRdh ? Load{log, log, 2, log}
                                      : Load{1, peers, peers / size, peers};
}

// Whether a rank copies each payload only once, to its board, for all the other ranks.
bool FansOut(Kind kind, Algorithm algorithm, bool eager, int size) {
  return (kind == Kind::kBroadcast || kind == Kind::kAllGather) && algorithm == Algorithm::kMesh &&
         !eager && size > 2 && size <= kMostFannedRanks;
}

// The load of a mesh that fans out.
Load Fanned(Load load, Kind kind) {
  load.bytes = kind == Kind::kBroadcast ? 1 : load.bytes * (load.peers + 1) / (2 * load.peers);
  load.peers = 1;
  return load;
}

double Leaders(const RingGraph& graph, bool eager) {
  return eager ? 1 : std::min(graph.smallest_host(), kMostLeaders);
}

// On one host, for a collective without a root.
Load MeanLoad(const RingGraph& graph, Kind kind, Algorithm algorithm, bool eager) {
  if (algorithm != Algorithm::kHier) return FlatLoad(kind, algorithm, eager, graph.size());
  const double peers = graph.size() - 1;
  const double twice = 2 * peers / graph.size();
  return {2, twice * Leaders(graph, eager), twice, peers};
}

double HierarchicalCost(const RingGraph& graph, const Path& local, const Path& network, bool eager,
                        double bytes) {
  const double leaders = Leaders(graph, eager);
  const double peers = graph.largest_host() - 1;
  const double within = local.Cost({2, 2 * peers, 2 * peers / leaders, std::max(peers, 1.0)}, bytes,
                                   2 * peers * leaders);
  if (graph.hosts() == 1) return within;
  const bool ring = !eager && graph.hosts() <= kMostHostsInRing;
  const Load across =
      AllReduceLoad(ring ? Algorithm::kRing : Algorithm::kRdh, eager, graph.hosts());
  return within + network.Cost(across, bytes);
}

// Of hier, for a collective other than all-reduce.
double CostAcrossHosts(const RingGraph& graph, Kind kind, const Path& local, const Path& network,
                       bool eager, double bytes) {
  const double size = graph.size();
  const double largest = graph.largest_host();
  const double hops = graph.hosts() - 1;
  if (kind == Kind::kBroadcast) {
    const auto spread = [&](int members) {
      const double rounds = eager ? Log2(members) : members - 1;
      return Load{rounds, rounds, eager ? rounds : 1};
    };
    return local.Cost(spread(graph.largest_host()), bytes) +
           network.Cost(spread(graph.hosts()), bytes);
  }
  if (kind == Kind::kAllToAll) {
    const double far = size - largest;
    return local.Cost({.bytes = (size - 1) / size}, bytes, (largest - 1) * largest) +
           network.Cost({1, far, far * largest / size}, bytes);
  }
  const double carried = largest / graph.smallest_host();
  const double messages = (largest - 1) * graph.hosts();
  return local.Cost({.rounds = 1, .bytes = (size - 1) / size}, bytes, messages * largest) +
         network.Cost({hops, hops * carried, (size - graph.smallest_host()) / size}, bytes);
}

}  // namespace

const char* NameOf(Algorithm algorithm) {
  constexpr std::array kNames = {"ring", "rdh", "mesh", "hier"};
  return static_cast<size_t>(algorithm) < kNames.size() ? kNames[static_cast<size_t>(algorithm)]
                                                        : "unknown";
}

const char* NameOf(Protocol protocol) {
  return protocol == Protocol::kEager ? "eager" : "pipelined";
}

CostModel::CostModel(const RingGraph& graph, TransportKind within_host, int cores,
                     const FabricTraits* fabric, uint32_t edition)
    : graph_(graph),
      within_host_(within_host),
      cores_(cores),
      network_byte_(NetworkByte(fabric)),
      on_fabric_(fabric != nullptr),
      edition_(edition) {}

bool CostModel::Offers(Kind kind, Algorithm algorithm) const {
  const bool known = edition_ > 0 || algorithm != Algorithm::kHier || IsAllReduce(kind);
  return known && collectives::Offers(graph_, kind, algorithm);
}

double CostModel::Bytes(const Signature& signature) const {
  return static_cast<double>(signature.count * SizeOf(signature.type)) *
         (CountsWholeBuffer(signature.kind) ? 1 : graph_.size());
}

double CostModel::Cost(Kind kind, double bytes, Algorithm algorithm, Protocol protocol) const {
  if (!Offers(kind, algorithm)) return std::numeric_limits<double>::infinity();
  if (graph_.size() == 1) return 0;
  const bool eager = protocol == Protocol::kEager;
  const bool rooted = kind == Kind::kBroadcast || kind == Kind::kReduce;
  const bool shm = within_host_ == TransportKind::kShm;
  // Whether the ranks' only medium is shared memory, with the rings and the board of edition 1.
  const bool has_board = edition_ > 0 && shm && graph_.hosts() == 1;
  const bool fans_out = has_board && FansOut(kind, algorithm, eager, graph_.size());
  if (graph_.hosts() == 1 && graph_.size() > cores_ && !rooted) {
    Load mean = MeanLoad(graph_, kind, algorithm, eager);
    if (fans_out) mean = Fanned(mean, kind);
    if (has_board && !eager) mean.peers = std::max(mean.peers - kCachedPeers + 1, 1.0);
    return (shm ? kCrowdedMemory : kCrowdedLoopback).Cost(mean, bytes) * graph_.size() / cores_;
  }
  const Path& local = shm ? kSharedMemory : kLoopback;
  const Path network = Network(network_byte_);
  if (algorithm == Algorithm::kHier) {
    return IsAllReduce(kind) ? HierarchicalCost(graph_, local, network, eager, bytes)
                             : CostAcrossHosts(graph_, kind, local, network, eager, bytes);
  }
  Load load = FlatLoad(kind, algorithm, eager, graph_.size());
  if (fans_out) load = Fanned(load, kind);
  const double host_messages = rooted ? 0 : load.messages * graph_.largest_host();
  if (graph_.hosts() == 1) return local.Cost(load, bytes, host_messages);
  // A host's ranks share its link. Only a ring crosses it once; the others do from every rank.
  const double within = local.Cost({.bytes = load.bytes}, bytes, host_messages);
  if (algorithm != Algorithm::kRing && !rooted) load.bytes *= graph_.largest_host();
  return within + network.Cost(load, bytes);
}

Choice CostModel::Cheapest(const Signature& signature, std::optional<Algorithm> fixed) const {
  const Algorithm only = fixed.value_or(Algorithm::kMesh);
  const bool free = !fixed || !Offers(signature.kind, only);
  Choice best;
  double lowest = std::numeric_limits<double>::infinity();
  for (const Algorithm algorithm :
       {Algorithm::kMesh, Algorithm::kRing, Algorithm::kRdh, Algorithm::kHier}) {
    if (!free && algorithm != only) continue;
    // With one rank on each host, hier is a ring or rdh that keeps less in flight.
    if (free && algorithm == Algorithm::kHier && on_fabric_ && graph_.largest_host() == 1) continue;
    for (const Protocol protocol : {Protocol::kPipelined, Protocol::kEager}) {
      const double cost = Cost(signature.kind, Bytes(signature), algorithm, protocol);
      if (cost >= lowest) continue;
      lowest = cost;
      best = {algorithm, protocol, 1};
    }
  }
  const bool chains_hosts = best.algorithm == Algorithm::kHier && on_fabric_ &&
                            signature.kind == Kind::kBroadcast &&
                            best.protocol == Protocol::kPipelined;
  if (best.algorithm == Algorithm::kRing || chains_hosts) {
    best.channels = on_fabric_ ? graph_.channels() : std::min(graph_.channels(), kUsualChannels);
  }
  return best;
}

}  // namespace muster::collectives
