// Goes through one queue of a plan, over all its segments, in the order of PipelineTime.
#pragma once

#include <cstddef>
#include <cstdint>

#include "collectives/planning/plan.h"

namespace muster::collectives {

class StepCursor {
 public:
  explicit StepCursor(Queue queue) : queue_(queue) {}

  // The plan must last until the cursor has reached the end.
  void Start(const Plan& plan);
  const SegmentStep& current() const { return current_; }
  // How many of the first segments have no step left in this queue.
  int64_t finished_segments() const { return oldest_; }
  // Must not be called at the end.
  void Next();

 private:
  void Seek();
  bool EnterRound(int64_t round_of_schedule);
  void Locate();
  size_t OffsetOf(Place place) const;

  const Queue queue_;
  const Plan* plan_ = nullptr;
  // The ages, in time since a segment's start, between which this rank has steps on some channel.
  int first_age_ = 0;
  int end_age_ = 0;
  int64_t oldest_ = 0;  // The first segment that has not ended by the current time.
  const BoundSchedule::BoundStep* round_end_ = nullptr;
  // Where the current segment starts, and how long it is, in elements.
  size_t offset_ = 0;
  size_t length_ = 0;
  size_t scratch_ = 0;  // Where the segment's share of the scratch memory starts, in bytes.
  SegmentStep current_;
};

}  // namespace muster::collectives
