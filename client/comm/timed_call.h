// Counts the time that a user's thread spends inside Muster, in whichever communicator or init.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>

namespace muster::client {

// A thread's totals at the moment when the thread entered a call.
struct CallEntry {
  pid_t thread = 0;
  std::chrono::nanoseconds time{};    // On the steady clock.
  std::chrono::nanoseconds waited{};  // In all of the thread's earlier calls.
  // Changes before and after calls that are not timed. Only totals of one stretch can be compared.
  uint32_t stretch = 0;
};

// Adds its own lifetime to the calling thread's total, except in a tight loop of tiny calls.
class TimedCall {
 public:
  TimedCall();
  TimedCall(const TimedCall&) = delete;
  TimedCall& operator=(const TimedCall&) = delete;
  ~TimedCall() {
    if (entry_ != nullptr) AddWait();
  }

  // Null if this call is not timed.
  const CallEntry* entry() const { return entry_; }

 private:
  void AddWait();

  CallEntry* entry_ = nullptr;
};

}  // namespace muster::client
