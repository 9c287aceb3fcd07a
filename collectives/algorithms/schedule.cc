#include "collectives/algorithms/schedule.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "collectives/algorithms/schedule_builder.h"

namespace muster::collectives {
namespace {

// Halving and doubling puts a chunk for every member in one message, and in scratch memory.
constexpr int kMostHalvingMembers = 1 << 16;

// The largest power of two below `size`.
int LastDistance(int size) { return static_cast<int>(std::bit_floor(size - 1U)); }

// A rank's block starts at the next rank and goes round, gathering contributions, to its owner.
Shape RingReduceScatter(ScheduleBuilder& b) {
  const Ring& ring = b.ring();
  const Position me = ring.Find(b.self());
  Place held = Input(ring.At(me, -1));
  for (int hop = 1; hop < b.size(); ++hop, b.Advance()) {
    const Place sum = hop == b.size() - 1 ? Output() : Scratch(hop % 2);
    b.Send(ring.At(me, 1), held);
    b.RecvReduce(ring.At(me, -1), held.buffer, Input(ring.At(me, -hop - 1)), sum);
    held = sum;
  }
  return {.scratch = 2, .span = b.round()};
}

Shape RingAllGather(ScheduleBuilder& b) {
  const Ring& ring = b.ring();
  const Position me = ring.Find(b.self());
  b.Keep(0, b.self());
  Place held = Input();
  for (int hop = 1; hop < b.size(); ++hop, b.Advance()) {
    const Place in = Output(ring.At(me, -hop));
    b.Send(ring.At(me, 1), held);
    b.Recv(ring.At(me, -1), held.buffer, in);
    held = in;
  }
  return {.span = b.round()};
}

int HopsFromRoot(const ScheduleBuilder& b) {
  const int hops =
      static_cast<int>(b.ring().Find(b.self())) - static_cast<int>(b.ring().Find(b.root()));
  return (hops + b.size()) % b.size();
}

Shape RingBroadcast(ScheduleBuilder& b) {
  const Position me = b.ring().Find(b.self());
  const int hops = HopsFromRoot(b);
  if (hops == 0) {
    b.Keep(0, 0);
  } else {
    b.Advance(hops - 1);
    b.Recv(b.ring().At(me, -1), hops == 1 ? Buffer::kInput : Buffer::kOutput, Output());
    b.Advance();
  }
  if (hops < b.size() - 1) b.Send(b.ring().At(me, 1), hops == 0 ? Input() : Output());
  return {.span = 2};
}

// The sum starts just after the root, and ends at it.
Shape RingReduce(ScheduleBuilder& b) {
  const Position me = b.ring().Find(b.self());
  const int before = (HopsFromRoot(b) + b.size() - 1) % b.size();
  const bool is_root = b.self() == b.root();
  if (before > 0) {
    b.Advance(before - 1);
    b.RecvReduce(b.ring().At(me, -1), before == 1 ? Buffer::kInput : Buffer::kScratch, Input(),
                 is_root ? Output() : Scratch());
    b.Advance();
  }
  if (!is_root) b.Send(b.ring().At(me, 1), before == 0 ? Input() : Scratch());
  return {.scratch = 1, .span = 2};
}

// Bruck's doubling: scratch chunk i is the block of rank self + i, and each round doubles how many
// of them a rank has.
Shape DoublingAllGather(ScheduleBuilder& b) {
  const int n = b.size();
  b.Copy(Input(), Scratch());
  for (int distance = 1; distance < n; distance *= 2) {
    const Range blocks{0, std::min(distance, n - distance)};
    b.Advance();
    b.Send(b.Shift(b.self(), -distance), Scratch(), blocks);
    b.Recv(b.Shift(b.self(), distance), Buffer::kScratch, Scratch(distance), blocks);
  }
  for (int i = 0; i < n; ++i) b.Copy(Scratch(i), Output(b.Shift(b.self(), i)));
  return {.scratch = n, .widest = n / 2, .span = b.round() + 1};
}

// The same, backwards: each round halves the blocks for which a rank still holds partial sums.
Shape HalvingReduceScatter(ScheduleBuilder& b) {
  const int n = b.size();
  for (int i = 0; i < n; ++i) b.Copy(Input(b.Shift(b.self(), i)), Scratch(i));
  for (int distance = LastDistance(n); distance > 0; distance /= 2) {
    const Range blocks{0, std::min(distance, n - distance)};
    b.Advance();
    b.Send(b.Shift(b.self(), distance), Scratch(distance), blocks);
    b.RecvReduce(b.Shift(b.self(), -distance), Buffer::kScratch, Scratch(),
                 distance == 1 ? Output() : Scratch(), blocks);
  }
  return {.scratch = n, .widest = n / 2, .span = b.round() + 1};
}

Shape DoublingBroadcast(ScheduleBuilder& b) {
  const Position root = b.ring().Find(b.root());
  if (b.self() == b.root()) b.Keep(0, 0);
  SpreadInTree(b, b.size(), HopsFromRoot(b), [&](int hops) { return b.ring().At(root, hops); });
  return {.span = b.round()};
}

// Each round halves the ranks that hold a partial sum.
Shape HalvingReduce(ScheduleBuilder& b) {
  const Position me = b.ring().Find(b.self());
  const int hops = HopsFromRoot(b);
  Place held = Input();
  for (int distance = 1; distance < b.size(); distance *= 2, b.Advance()) {
    if (hops % (2 * distance) == distance) {
      b.Send(b.ring().At(me, -distance), held);
    } else if (hops % (2 * distance) == 0 && hops + distance < b.size()) {
      const bool peer_has_summed = distance > 1 && hops + distance + 1 < b.size();
      const Place sum = distance == LastDistance(b.size()) ? Output() : Scratch();
      b.RecvReduce(b.ring().At(me, distance), peer_has_summed ? Buffer::kScratch : Buffer::kInput,
                   held, sum);
      held = sum;
    }
  }
  return {.scratch = 1, .span = b.round()};
}

// The mesh schedules send everything straight to where it is needed, in one round. Every rank
// starts with its neighbours, so that no rank is everyone's first.

void SumFromAll(ScheduleBuilder& b, Place own) {
  for (int distance = 1; distance < b.size(); ++distance) {
    b.RecvReduce(b.Shift(b.self(), -distance), Buffer::kInput, distance == 1 ? own : Scratch(),
                 distance == b.size() - 1 ? Output() : Scratch());
  }
}

void CollectFromAll(ScheduleBuilder& b, Buffer wire) {
  for (int distance = 1; distance < b.size(); ++distance) {
    const Rank peer = b.Shift(b.self(), -distance);
    b.Recv(peer, wire, Output(peer));
  }
}

// Sends every peer the same chunk, or with a stride of 1 its own.
void SendToAll(ScheduleBuilder& b, Place first, int stride) {
  for (int distance = 1; distance < b.size(); ++distance) {
    const Rank peer = b.Shift(b.self(), distance);
    b.Send(peer, first + (peer * stride));
  }
}

Shape MeshReduceScatter(ScheduleBuilder& b) {
  SendToAll(b, Input(), 1);
  SumFromAll(b, Input(b.self()));
  return {.scratch = 1};
}

Shape MeshAllGather(ScheduleBuilder& b) {
  SendToAll(b, Input(), 0);
  b.Keep(0, b.self());
  CollectFromAll(b, Buffer::kInput);
  return {};
}

Shape MeshAllToAll(ScheduleBuilder& b) {
  SendToAll(b, SetAsideBlocks(b), 1);
  b.Keep(b.self(), b.self());
  CollectFromAll(b, Buffer::kInput);
  return {.scratch = b.size(), .span = 2};
}

Shape MeshToRoot(ScheduleBuilder& b, Kind kind) {
  if (b.self() != b.root()) {
    b.Send(b.root(), Input());
  } else if (kind == Kind::kReduce) {
    SumFromAll(b, Input());
  } else {
    b.Keep(0, b.root());
    CollectFromAll(b, Buffer::kInput);
  }
  return {.scratch = 1};
}

Shape MeshFromRoot(ScheduleBuilder& b, int stride) {
  if (b.self() == b.root()) {
    SendToAll(b, Input(), stride);
    b.Keep(b.root() * stride, 0);
  } else {
    b.Recv(b.root(), Buffer::kInput, Output());
  }
  return {};
}

Shape AddSteps(ScheduleBuilder& b, Kind kind, Algorithm algorithm) {
  if (b.size() == 1) {
    b.Keep(0, 0);
    return {};
  }
  if (algorithm == Algorithm::kHier && !IsAllReduce(kind)) return AddAcrossHosts(b, kind);
  const bool ring = algorithm == Algorithm::kRing;
  const bool mesh = algorithm == Algorithm::kMesh;
  switch (kind) {
    case Kind::kReduceScatter:
      if (mesh) return MeshReduceScatter(b);
      return ring ? RingReduceScatter(b) : HalvingReduceScatter(b);
    case Kind::kAllGather:
    case Kind::kSplit:
      if (mesh) return MeshAllGather(b);
      return ring ? RingAllGather(b) : DoublingAllGather(b);
    case Kind::kReduce:
      if (mesh) return MeshToRoot(b, kind);
      return ring ? RingReduce(b) : HalvingReduce(b);
    case Kind::kBroadcast:
      if (mesh) return MeshFromRoot(b, 0);
      return ring ? RingBroadcast(b) : DoublingBroadcast(b);
    case Kind::kAllToAll:
      return MeshAllToAll(b);
    case Kind::kGather:
      return MeshToRoot(b, kind);
    case Kind::kScatter:
      return MeshFromRoot(b, 1);
    default:
      return AddAllReduce(b, algorithm);
  }
}

void MarkLastUses(Schedule& schedule, int size) {
  std::vector<bool> read_later(std::max(size, schedule.shape.chunks));
  for (size_t i = schedule.steps.size(); i-- > 0;) {
    Step& step = schedule.steps[i];
    if (step.src.buffer == Buffer::kOutput) {
      std::fill_n(read_later.begin() + step.src.chunk, step.range.count, true);
    }
    step.last_use = step.dst.buffer == Buffer::kOutput && !read_later[step.dst.chunk];
  }
}

}  // namespace

int TreeRounds(int size) { return std::bit_width(size - 1U); }

void SpreadInTree(ScheduleBuilder& b, int size, int me, absl::FunctionRef<Rank(int)> rank_at) {
  for (int level = TreeRounds(size); level-- > 0; b.Advance()) {
    const int distance = 1 << level;
    if (me < size && me % (2 * distance) == distance) {
      const Rank parent = rank_at(me - distance);
      b.Recv(parent, parent == b.root() ? Buffer::kInput : Buffer::kOutput, Output());
    } else if (me % (2 * distance) == 0 && me + distance < size) {
      b.Send(rank_at(me + distance), Held(b));
    }
  }
}

Place SetAsideBlocks(ScheduleBuilder& builder) {
  for (Rank peer = 0; peer < builder.size() && builder.in_place(); ++peer) {
    if (peer != builder.self()) builder.Copy(Input(peer), Scratch(peer));
  }
  builder.Advance();
  return builder.in_place() ? Scratch() : Input();
}

bool Offers(const RingGraph& graph, Kind kind, Algorithm algorithm) {
  if (algorithm == Algorithm::kMesh) return true;
  if (kind == Kind::kGather || kind == Kind::kScatter) return false;
  if (algorithm == Algorithm::kHier) {
    if (IsAllReduce(kind)) return graph.hosts() <= kMostHalvingMembers;
    return kind != Kind::kReduce && graph.hosts() > 1 && graph.largest_host() > 1;
  }
  if (kind == Kind::kAllToAll) return false;
  return algorithm == Algorithm::kRing || graph.size() <= kMostHalvingMembers;
}

Schedule MakeSchedule(const RingGraph& graph, Rank self, const ScheduleKey& key) {
  ScheduleBuilder builder(graph, self, key);
  Schedule schedule{.shape = AddSteps(builder, key.kind, key.algorithm)};
  schedule.steps = std::move(builder.steps());
  MarkLastUses(schedule, graph.size());
  return schedule;
}

}  // namespace muster::collectives
