// Algorithms as data.
//
// A call is cut into segments, and each segment runs the same schedule. Where `count` is that of a
// whole buffer, a segment is a stretch of it, cut again into chunks. Otherwise it is the same
// stretch of every rank's block, and chunk i lies in block i.
#pragma once

#include <cstdint>
#include <vector>

#include "collectives/algorithms/buffer.h"
#include "collectives/algorithms/choice.h"
#include "collectives/call.h"
#include "collectives/topology/ring_graph.h"

namespace muster::collectives {

struct Place {
  Buffer buffer = Buffer::kInput;
  int32_t chunk = 0;

  Place operator+(int chunks) const { return {buffer, chunk + chunks}; }
};

// The chunks of the segment whose data a step handles, wherever it lies at the time.
struct Range {
  int32_t first = 0;
  int32_t count = 1;
};

enum class Action : uint8_t {
  kSend,        // From src.
  kRecv,        // dst = message.
  kRecvReduce,  // dst = src op message.
  kReduceRecv,  // dst = message op src.
  kCopy,        // dst = src.
  kReduce,      // dst = dst op src.
};

constexpr bool Receives(Action action) { return action != Action::kSend && action < Action::kCopy; }

struct Step {
  Action action = Action::kSend;
  Buffer wire = Buffer::kInput;  // From which the message is sent.
  bool last_use = false;         // It writes output that no later step reads.
  int32_t round = 0;
  Rank peer = -1;
  Range range;
  Place src;
  Place dst;
};

// What all ranks' schedules have in common, in place or not.
struct Shape {
  int chunks = 1;   // Into which a whole buffer's segment is cut.
  int scratch = 0;  // No rank needs more chunks of scratch,
  int widest = 1;   // nor sends more in a message,
  int span = 1;     // nor is busy for more rounds, from its first step to its last.

  friend bool operator==(const Shape&, const Shape&) = default;
};

// A message is received in the round in which it is sent. A round's sends run concurrently with its
// other steps (receives, copies and reductions), which run in order. So none of those other steps
// may write a chunk that a send of the same round reads.
struct Schedule {
  Shape shape;
  std::vector<Step> steps;  // By round.
};

struct ScheduleKey {
  Kind kind = Kind::kBarrier;
  Algorithm algorithm = Algorithm::kRing;
  Protocol protocol = Protocol::kPipelined;
  int channel = 0;
  Rank root = 0;
  bool in_place = false;  // Ranks may differ in this.

  friend auto operator<=>(const ScheduleKey&, const ScheduleKey&) = default;
};

// Between more hosts than this, hier halves and doubles instead of running a ring.
inline constexpr int kMostHostsInRing = 8;
// The ranks of one host that carry its share of a pipelined hier between hosts.
inline constexpr int kMostLeaders = 8;

// A barrier is an all-reduce of no elements.
constexpr bool IsAllReduce(Kind kind) { return kind == Kind::kAllReduce || kind == Kind::kBarrier; }

// Whether the algorithm has a schedule for that collective on these ranks. Mesh always has.
bool Offers(const RingGraph& graph, Kind kind, Algorithm algorithm);

// The key is one that is offered.
Schedule MakeSchedule(const RingGraph& graph, Rank self, const ScheduleKey& key);

}  // namespace muster::collectives
