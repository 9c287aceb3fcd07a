// A collective as one rank runs it: its schedules, and how it is cut into segments.
#pragma once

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

// A schedule bound to its links, with the sends apart from the other steps.
struct BoundSchedule {
  struct BoundStep : Step {
    LinkSlot* slot;
  };
  struct Queue {
    std::vector<BoundStep> steps;
    std::vector<uint32_t> starts;  // Of each round's steps, and then their end.
  };

  Shape shape;
  int first_round = 0;
  int rounds = 0;  // From the first to the last in which this rank has a step.
  Queue sends;
  Queue others;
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
  size_t src = 0;  // Bytes into the step's buffer, as is the next.
  size_t dst = 0;
};

struct Plan {
  bool listed() const { return !sends.empty(); }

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
  // A short plan lists its moves, and then the end, so that no call has to work them out.
  std::vector<SegmentStep> sends;
  std::vector<SegmentStep> others;
};

}  // namespace muster::collectives
