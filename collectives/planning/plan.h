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

// Segment s runs its round r at the time s * stride + r. All ranks share this order.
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
  // In elements: of a segment, or of its part in one block; and of a chunk.
  size_t segment = 0;
  size_t chunk = 0;
  int64_t segments = 0;
  // A segment starts `stride` rounds after the one before, so `depth` are under way at once.
  int stride = 1;
  int depth = 1;
  size_t scratch_bytes = 0;  // For each of those.
  bool streamed = false;     // The output is too large to stay in the caches.
  bool lends = false;        // Peers may read the caller's buffers where they lie.
  // A short plan lists its moves, and then the end, so that no call has to work them out.
  std::vector<SegmentStep> sends;
  std::vector<SegmentStep> others;
};

}  // namespace muster::collectives
