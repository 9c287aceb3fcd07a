// Works out the moves of a plan's sends, or of its other steps, one at a time and in order.
#pragma once

#include <cstddef>
#include <cstdint>

#include "collectives/planning/plan.h"

namespace muster::collectives {

class StepCursor {
 public:
  explicit StepCursor(const BoundSchedule::Queue BoundSchedule::* queue) : queue_(queue) {}

  // The plan lasts until the end is reached.
  void Start(const Plan& plan);
  const SegmentStep& move() const { return move_; }
  // Not at the end.
  void Next();

 private:
  void Seek();
  bool EnterRound(int64_t round_of_schedule);
  void Locate();
  size_t OffsetOf(Place place) const;

  const BoundSchedule::Queue BoundSchedule::* const queue_;
  const Plan* plan_ = nullptr;
  // The ages, in time since a segment's start, between which this rank has steps on some channel.
  int first_age_ = 0;
  int end_age_ = 0;
  int64_t oldest_ = 0;  // Of the segments that have not ended by the move's time.
  const BoundSchedule::BoundStep* round_end_ = nullptr;
  size_t offset_ = 0;  // Of the segment, in elements; as is the next.
  size_t length_ = 0;
  size_t scratch_ = 0;  // Bytes before the segment's share.
  SegmentStep move_;
};

}  // namespace muster::collectives
