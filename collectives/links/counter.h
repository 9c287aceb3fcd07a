#pragma once

#include <atomic>
#include <cstdint>

namespace muster::collectives {

// A count that any thread may read. Only the engine's thread writes it, so Increment needs no
// locked instruction.
class Counter {
 public:
  uint64_t get() const { return value_.load(std::memory_order_acquire); }
  void Increment() { value_.store(get() + 1, std::memory_order_release); }

 private:
  std::atomic<uint64_t> value_ = 0;
};

}  // namespace muster::collectives
