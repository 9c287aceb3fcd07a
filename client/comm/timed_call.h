// Counts the time that a user's thread spends inside Muster, in whichever communicator or init.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <ctime>

namespace muster::client {

// A thread's totals at the moment when the thread entered a call.
struct CallEntry {
  pid_t thread = 0;
  std::chrono::nanoseconds time{};    // On the steady clock.
  std::chrono::nanoseconds waited{};  // In all of the thread's earlier calls.
};

// Adds its own lifetime to the calling thread's total.
class TimedCall {
 public:
  TimedCall();
  TimedCall(const TimedCall&) = delete;
  TimedCall& operator=(const TimedCall&) = delete;
  ~TimedCall();

  const CallEntry& entry() const { return entry_; }

 private:
  std::chrono::nanoseconds* total_;
  clockid_t clock_ = CLOCK_MONOTONIC_COARSE;
  CallEntry entry_;
};

}  // namespace muster::client
