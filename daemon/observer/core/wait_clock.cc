#include "daemon/observer/core/wait_clock.h"

#include <vector>

namespace muster::observer {

constexpr size_t kMaxSignatures = 2048;

void WaitClock::OnCall(Time now, uint64_t signature) {
  at_last_call_.elapsed = now;
  at_last_call_.waited = waited_ + (waits_ > 0 ? now - waiting_since_ : Time());
  ++at_last_call_.calls;
  if (signatures_.size() == kMaxSignatures) signatures_.pop_front();
  signatures_.push_back(signature);
}

void WaitClock::BeginWait(Time now) {
  if (waits_++ == 0) waiting_since_ = now;
  ++changes_;
}

void WaitClock::EndWait(Time now) {
  if (--waits_ == 0) waited_ += now - waiting_since_;
  ++changes_;
}

void WaitClock::Sample(Time starved) {
  at_last_call_.starved = starved;
  if (at_last_call_.calls > 0) meter_.Add(at_last_call_);
}

v1::Pace WaitClock::Read(uint64_t role) const {
  return meter_.Read(std::vector(signatures_.begin(), signatures_.end()), role);
}

}  // namespace muster::observer
