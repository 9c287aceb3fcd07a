// This rank's place in one communicator: what the user's thread and the control thread share.
#pragma once

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <memory>
#include <optional>
#include <vector>

#include "client/comm/timed_call.h"
#include "client/core/call_source.h"
#include "collectives/engine.h"
#include "proto/wire/clock.h"

namespace muster::client {

// As a CallSource, it gives the rank core the engine's flight record.
class Membership final : public CallSource {
 public:
  // `ranks` has each member's rank in the init, and `self` is an index into it.
  Membership(uint64_t id, std::vector<uint32_t> ranks, int self, Duration exec_timeout,
             std::unique_ptr<collectives::Engine> engine);

  uint64_t id() const { return id_; }
  int self() const { return self_; }
  int size() const { return static_cast<int>(ranks_.size()); }
  const std::vector<uint32_t>& ranks() const { return ranks_; }
  // The one that the communicator was made with, and that its children inherit.
  Duration exec_timeout() const { return exec_timeout_; }
  collectives::Engine& engine() const { return *engine_; }
  // The rank in this communicator of a rank of the init, if that is a member.
  std::optional<int> Find(uint32_t init_rank) const;
  // The rank of the init that follows this one in the first ring.
  uint32_t NextInRing() const;

  // For the user's thread.
  absl::Status ConnectRing();
  // Notes that the calling thread is the one that uses the communicator.
  void Claim() { thread_.store(pthread_self(), std::memory_order_relaxed); }
  // Claims the communicator for `call`, which is about to run.
  void Enter(const TimedCall& call) {
    Claim();
    const CallEntry* entry = call.entry();
    if (entry == nullptr) return;
    entry_thread_.store(entry->thread, std::memory_order_relaxed);
    entry_time_.store(entry->time, std::memory_order_relaxed);
    entry_waited_.store(entry->waited, std::memory_order_relaxed);
    entry_stretch_.store(entry->stretch, std::memory_order_relaxed);
  }

  // See v1::CommunicatorState::can_go_on.
  void set_can_go_on(bool can_go_on) { can_go_on_.store(can_go_on, std::memory_order_release); }

  // For the control thread. Rarely, the fields are of two successive calls, which blurs one window.
  CallEntry latest_entry() const {
    return {entry_thread_, entry_time_, entry_waited_, entry_stretch_};
  }

  bool failed() const { return failed_.load(std::memory_order_acquire); }
  absl::Status failure() const { return failed() ? failure_ : absl::OkStatus(); }
  // For the control thread. Interrupts the engine. Only the first failure counts.
  void Fail(absl::Status failure);

  Motion ReadMotion() const override;
  void ReadCalls(size_t max_recent, v1::CommunicatorState& state) const override;

 private:
  const uint64_t id_;
  const std::vector<uint32_t> ranks_;
  const int self_;
  const Duration exec_timeout_;
  const std::unique_ptr<collectives::Engine> engine_;
  std::atomic<uint64_t> thread_ = 0;
  std::atomic<pid_t> entry_thread_ = 0;
  std::atomic<uint32_t> entry_stretch_ = 0;
  std::atomic<std::chrono::nanoseconds> entry_time_ = std::chrono::nanoseconds(0);
  std::atomic<std::chrono::nanoseconds> entry_waited_ = std::chrono::nanoseconds(0);
  std::atomic<bool> connecting_ = true;
  std::atomic<bool> can_go_on_ = false;
  std::atomic<bool> failed_ = false;
  absl::Status failure_;  // Written once, before failed_.
};

}  // namespace muster::client
