// Runs the shared-memory protocol under Relacy, which tries the reorderings that C++ allows and
// that x86 never shows. The argument, from 1, weakens the access of that number to relaxed; with 0
// none is. Exits with 1 if a rank can see wrong data.

#include <cstdlib>

#include "collectives/transport/shm/handoff.h"
// Last, because its macros redefine words of the language.
#include <relacy/relacy.hpp>

namespace {

enum Access { kNone, kFill, kNumberOf, kFree, kFreed, kWithdraw, kWasWithdrawn };
int weakened = kNone;

template <Access kAccess>
struct ModelMemory {
  static rl::memory_order Order(std::memory_order order) {
    if (weakened == kAccess || order == std::memory_order::relaxed) return rl::mo_relaxed;
    return order == std::memory_order::acquire ? rl::mo_acquire : rl::mo_release;
  }
  template <typename T>
  struct Atomic {
    void store(T value, std::memory_order order) { cell.store(value, Order(order), RL_INFO); }
    T load(std::memory_order order) const { return cell.load(Order(order), RL_INFO); }
    rl::atomic<T>& cell;
  };
  static void Fence(std::memory_order order) {
    if (weakened != kAccess) rl::atomic_thread_fence(Order(order), RL_INFO);
  }
};

template <Access kAccess>
using Model = muster::collectives::BasicHandoff<ModelMemory<kAccess>>;

// Three messages pass through one slot, whose data is a plain variable, so that a race is an error.
struct Slots : rl::test_suite<Slots, 2> {
  static constexpr uint64_t kMessages = 3;

  void before() {
    number.store(0, rl::mo_relaxed, RL_INFO);
    consumed.store(0, rl::mo_relaxed, RL_INFO);
  }
  void thread(unsigned index) {
    for (uint64_t message = 1; message <= kMessages; ++message)
      index == 0 ? Send(message) : Receive(message);
  }
  void Send(uint64_t message) {
    while (Model<kFreed>::Freed({consumed}) != message - 1) rl::yield(1, RL_INFO);
    data(RL_INFO) = message;
    Model<kFill>::Count slot{number};
    Model<kFill>::Fill(slot, message);
  }
  void Receive(uint64_t message) {
    while (Model<kNumberOf>::NumberOf({number}) != message) rl::yield(1, RL_INFO);
    RL_ASSERT(data(RL_INFO) == message);
    Model<kFree>::Count count{consumed};
    Model<kFree>::Free(count, message);
  }

  rl::atomic<uint64_t> number;
  rl::atomic<uint64_t> consumed;
  rl::var<uint64_t> data;
};

// The sender lends a payload, gives up, and changes it. That race is meant, so the payload is
// atomic.
struct Loan : rl::test_suite<Loan, 2> {
  void before() {
    payload.store(1, rl::mo_relaxed, RL_INFO);
    withdrawn.store(false, rl::mo_relaxed, RL_INFO);
  }
  void thread(unsigned index) {
    if (index == 0) {
      Model<kWithdraw>::Flag flag{withdrawn};
      Model<kWithdraw>::Withdraw(flag);
      payload.store(2, rl::mo_relaxed, RL_INFO);
    } else {
      const int borrowed = payload.load(rl::mo_relaxed, RL_INFO);
      RL_ASSERT(Model<kWasWithdrawn>::WasWithdrawn({withdrawn}) || borrowed == 1);
    }
  }

  rl::atomic<int> payload;
  rl::atomic<bool> withdrawn;
};

template <typename Suite>
bool Holds() {
  rl::test_params parameters;
  parameters.search_type = rl::sched_random;
  parameters.iteration_count = 100'000;
  return rl::simulate<Suite>(parameters);
}

}  // namespace

int main(int /*argc*/, char** argv) {
  weakened = std::atoi(argv[1]);
  return Holds<Slots>() && Holds<Loan>() ? 0 : 1;
}
