// Every access by which one end of a shared-memory link tells the other about data, with the order
// that the access needs on a weakly ordered processor. `Memory` gives the atomics, so that a model
// checker can supply its own.
#pragma once

#include <atomic>
#include <cstdint>

namespace muster::collectives {

struct ProcessorMemory {
  template <typename T>
  using Atomic = std::atomic<T>;
  static void Fence(std::memory_order order) { std::atomic_thread_fence(order); }
};

template <typename Memory>
struct BasicHandoff {
  using Count = typename Memory::template Atomic<uint64_t>;
  using Flag = typename Memory::template Atomic<bool>;

  // The sender numbers a slot after it has written the slot, or the payload that the slot lends.
  static void Fill(Count& slot, uint64_t number) { slot.store(number, std::memory_order_release); }
  static uint64_t NumberOf(const Count& slot) { return slot.load(std::memory_order_acquire); }

  // The receiver counts a slot after it has read the slot, which the sender may then write again.
  static void Free(Count& consumed, uint64_t count) {
    consumed.store(count, std::memory_order_release);
  }
  static uint64_t Freed(const Count& consumed) { return consumed.load(std::memory_order_acquire); }

  // A sender that gives up takes a lent payload back without waiting. A receiver that has read any
  // later change to the payload must see the flag. No order on the flag itself promises that, since
  // a release holds back only earlier accesses, and an acquire only later ones.
  static void Withdraw(Flag& withdrawn) {
    withdrawn.store(true, std::memory_order_relaxed);
    Memory::Fence(std::memory_order_release);
  }
  static bool WasWithdrawn(const Flag& withdrawn) {
    Memory::Fence(std::memory_order_acquire);
    return withdrawn.load(std::memory_order_relaxed);
  }
};

using Handoff = BasicHandoff<ProcessorMemory>;

}  // namespace muster::collectives
