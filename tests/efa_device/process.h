// This process as a member of the fabric.
#pragma once

#include <cstdint>

#include "tests/efa_device/control.h"
#include "tests/efa_device/state.h"

namespace muster::efa_device {

// Safe on any thread, and never destroyed.
class Process {
 public:
  using Counter = uint64_t Counters::*;

  Process();
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;

  const State& state() const { return state_; }
  const SharedProcess& shared() const { return shared_; }

  // Adds to a counter, for the NIC and in the total, and raises `peak` with it.
  void Count(int nic, Counter counter, int64_t amount, Counter peak = nullptr);

  // False if the bytes exceed the budget of locked memory.
  bool Pin(int nic, uint64_t bytes);
  void Unpin(int nic, uint64_t bytes);

 private:
  const State state_;
  SharedProcess& shared_;
  const uint64_t token_;
  std::atomic<uint64_t> pinned_ = 0;
};

}  // namespace muster::efa_device
