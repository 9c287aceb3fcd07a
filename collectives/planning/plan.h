// A collective as one rank runs it: its schedules, and how it is cut into segments.
#pragma once

#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <vector>

#include "collectives/algorithms/choice.h"
#include "collectives/algorithms/schedule.h"
#include "collectives/call.h"
#include "collectives/kernels/reducer.h"
#include "collectives/links/link_table.h"

namespace muster::collectives {

// A rank's steps fall into queues, which run side by side, each in order. Sends over a network have
// their own queue, because a send through shared memory waits for its receiver, and would otherwise
// keep the network's sends from running ahead.
enum Queue : uint8_t { kNetworkSends, kSends, kOtherSteps };
inline constexpr std::array kQueues = {kNetworkSends, kSends, kOtherSteps};

// A schedule whose steps know their links, and are sorted into the queues.
struct BoundSchedule {
  struct BoundStep : Step {
    LinkSlot* slot;
    // Whether the step before, and the step after, sends the same data through shared memory.
    bool repeats = false;
    bool is_repeated = false;
  };
  struct Rounds {
    std::vector<BoundStep> steps;
    std::vector<uint32_t> starts;  // The index of each round's first step, and then their number.
  };

  Shape shape;
  int first_round = 0;
  int rounds = 0;  // From the first round to the last in which this rank has a step.
  std::array<Rounds, kQueues.size()> queues;
};

// Segment s runs its round r at the time s * stride + r * lag. All ranks share this order.
struct PipelineTime {
  int64_t time = 0;
  int64_t segment = 0;

  friend auto operator<=>(const PipelineTime&, const PipelineTime&) = default;
};

// A step as it falls in one segment. The default is the end, which comes after every other.
struct SegmentStep {
  const BoundSchedule::BoundStep* step = nullptr;
  PipelineTime at{.time = std::numeric_limits<int64_t>::max()};
  size_t elements = 0;
  // Offsets in bytes into the step's two buffers.
  size_t src = 0;
  size_t dst = 0;
};

struct Plan {
  bool listed() const { return !lists[kSends].empty(); }

  Signature signature;
  Choice choice;
  Reducer reducer;
  std::vector<std::shared_ptr<const BoundSchedule>> schedules;  // Segments take turns.
  // Elements in one segment. If a buffer holds a block for each rank, as in all-gather, this is how
  // many the segment takes from each block.
  size_t segment = 0;
  size_t chunk = 0;  // Elements in one chunk, the unit that a step sends or reduces.
  int64_t segments = 0;
  // A segment starts `stride` after the segment before it, and its rounds lie `lag` apart, so that
  // `depth` segments are under way at once. At most one of `stride` and `lag` is over 1.
  int stride = 1;
  int lag = 1;
  int depth = 1;
  size_t scratch_bytes = 0;  // For each segment that is under way.
  bool streamed = false;     // The output is too large to stay in the caches.
  Loan loan = Loan::kNone;   // For what is sent from the caller's buffers.
  // A short plan lists each queue's steps, and then the end, so that no call has to work them out.
  std::array<std::vector<SegmentStep>, kQueues.size()> lists;
};

}  // namespace muster::collectives
