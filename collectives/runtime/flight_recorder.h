// Keeps a rank's calls for Engine::ReadFlight. The engine's thread writes, and never waits for a
// reader. Instead, a reader that finds the record changed under it reads again.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <thread>

#include "collectives/call.h"
#include "collectives/flight.h"
#include "collectives/links/counter.h"

namespace muster::collectives {

class FlightRecorder {
 public:
  uint64_t sequence() const { return sequence_.get(); }
  uint64_t digest() const { return digest_.load(std::memory_order_acquire); }

  // `agreed` is whatever else about the collective must be the same on all ranks.
  void Enter(const Signature& signature, uint32_t agreed) {
    version_.Increment();
    recent_[sequence() % kRecent].Store(signature);
    sequence_.Increment();
    digest_.store(Mix(Mix(Mix(digest(), Pack(signature)), signature.count), agreed),
                  std::memory_order_release);
    version_.Increment();
  }

  void SetCurrent(const Signature& signature, int64_t tag) {
    version_.Increment();
    current_.Store(signature);
    current_tag_.store(tag, std::memory_order_release);
    in_call_.store(true, std::memory_order_release);
    version_.Increment();
  }

  void Leave() {
    in_call_.store(false, std::memory_order_release);
    Tick();
  }

  void SetCollectiveOpen(bool open) { collective_open_.store(open, std::memory_order_release); }

  void Tick() { ticks_.Increment(); }

  // From any thread. Leaves out the links.
  Flight Read() const {
    for (;; std::this_thread::yield()) {
      Flight flight;
      flight.recent.resize(kRecent);
      const uint64_t version = version_.get();
      flight.sequence = sequence();
      flight.digest = digest();
      flight.in_call = in_call_.load(std::memory_order_acquire);
      flight.current = current_.Load();
      flight.current_tag = current_tag_.load(std::memory_order_acquire);
      flight.collective_open = collective_open_.load(std::memory_order_acquire);
      flight.ticks = ticks_.get();
      if (version % 2 != 0 || version_.get() != version) continue;
      const uint64_t kept = std::min(flight.sequence, kKept);
      flight.recent.resize(kept);
      for (uint64_t i = 0; i < kept; ++i) {
        flight.recent[i] = recent_[(flight.sequence - kept + i) % kRecent].Load();
      }
      if (sequence() - flight.sequence < kRecent - kKept) return flight;
    }
  }

 private:
  static constexpr uint64_t kKept = 32;
  // Twice as many calls are stored as are read, so that a reader can finish while the writer goes
  // on.
  static constexpr uint64_t kRecent = 2 * kKept;

  static uint64_t Pack(const Signature& signature) {
    return uint64_t{static_cast<uint32_t>(signature.root)} << 32U |
           static_cast<uint64_t>(signature.op) << 16U |
           static_cast<uint64_t>(signature.type) << 8U | static_cast<uint64_t>(signature.kind);
  }

  static uint64_t Mix(uint64_t hash, uint64_t value) {
    hash = (hash ^ value) * 0x9e3779b97f4a7c15U;
    return (hash ^ (hash >> 32U)) + 1;
  }

  class Entry {
   public:
    void Store(const Signature& signature) {
      packed_.store(Pack(signature), std::memory_order_release);
      count_.store(signature.count, std::memory_order_release);
    }
    Signature Load() const {
      const uint64_t packed = packed_.load(std::memory_order_acquire);
      return {static_cast<Kind>(packed & 0xffU), static_cast<DataType>(packed >> 8U & 0xffU),
              static_cast<Op>(packed >> 16U & 0xffU), static_cast<Rank>(packed >> 32U),
              count_.load(std::memory_order_acquire)};
    }

   private:
    std::atomic<uint64_t> packed_ = Pack({});
    std::atomic<uint64_t> count_ = 0;
  };

  Counter version_;  // Odd during a write.
  Counter sequence_;
  Counter ticks_;
  std::atomic<uint64_t> digest_ = 0;
  std::atomic<bool> in_call_ = false;
  std::atomic<bool> collective_open_ = false;
  Entry current_;
  std::atomic<int64_t> current_tag_ = 0;
  std::array<Entry, kRecent> recent_;
};

}  // namespace muster::collectives
