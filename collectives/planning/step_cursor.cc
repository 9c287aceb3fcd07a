#include "collectives/planning/step_cursor.h"

#include <algorithm>
#include <limits>

namespace muster::collectives {

void StepCursor::Start(const Plan& plan) {
  plan_ = &plan;
  first_age_ = std::numeric_limits<int>::max();
  end_age_ = 0;
  for (const auto& bound : plan.schedules) {
    first_age_ = std::min(first_age_, bound->first_round * plan.lag);
    end_age_ = std::max(end_age_, (bound->first_round + bound->rounds) * plan.lag);
  }
  current_.at = {first_age_, 0};
  oldest_ = 0;
  Seek();
}

void StepCursor::Next() {
  if (++current_.step != round_end_) {
    Locate();
  } else {
    ++current_.at.segment;
    Seek();
  }
}

// Goes to the first PipelineTime, from the current one on, at which this rank has a step. At each
// time the segments that have started and not ended are visited from the oldest to the newest.
void StepCursor::Seek() {
  PipelineTime& at = current_.at;
  while (oldest_ < plan_->segments) {
    for (; at.segment < plan_->segments && (at.segment * plan_->stride) + first_age_ <= at.time;
         ++at.segment) {
      const int64_t age = at.time - (at.segment * plan_->stride);
      if (plan_->lag > 1 && age % plan_->lag != 0) {
        at.segment += (age % plan_->lag) - 1;  // To the next segment that is at one of its rounds.
        continue;
      }
      if (!EnterRound(age / plan_->lag)) continue;
      Locate();
      return;
    }
    ++at.time;
    if ((oldest_ * plan_->stride) + end_age_ <= at.time) ++oldest_;
    at.segment = oldest_;
  }
  current_ = {};
}

// False if this rank has no step in that round of the current segment.
bool StepCursor::EnterRound(int64_t round_of_schedule) {
  const auto segment = static_cast<size_t>(current_.at.segment);
  const BoundSchedule& bound = *plan_->schedules[segment % plan_->schedules.size()];
  const int64_t round = round_of_schedule - bound.first_round;
  if (round < 0 || round >= bound.rounds) return false;
  const BoundSchedule::Rounds& queue = bound.queues[queue_];
  current_.step = queue.steps.data() + queue.starts[round];
  round_end_ = queue.steps.data() + queue.starts[round + 1];
  offset_ = segment * plan_->segment;
  length_ = std::min(plan_->segment, plan_->signature.count - offset_);
  scratch_ = (segment % plan_->depth) * plan_->scratch_bytes;
  return current_.step != round_end_;
}

void StepCursor::Locate() {
  const Step& step = *current_.step;
  current_.elements = step.range.count * length_;
  if (CountsWholeBuffer(plan_->signature.kind)) {
    const size_t begin = std::min(step.range.first * plan_->chunk, length_);
    current_.elements = std::min(step.range.count * plan_->chunk, length_ - begin);
  }
  // A buffer that the step does not use may be null.
  current_.src = step.action == Action::kRecv ? 0 : OffsetOf(step.src);
  current_.dst = step.action == Action::kSend ? 0 : OffsetOf(step.dst);
}

size_t StepCursor::OffsetOf(Place place) const {
  const bool whole = CountsWholeBuffer(plan_->signature.kind);
  const int shift = plan_->reducer.Shift(place.buffer);
  if (place.buffer == Buffer::kScratch) {
    return scratch_ + ((place.chunk * (whole ? plan_->chunk : length_)) << shift);
  }
  const size_t within =
      whole ? std::min(place.chunk * plan_->chunk, length_) : place.chunk * plan_->signature.count;
  return (offset_ + within) << shift;
}

}  // namespace muster::collectives
