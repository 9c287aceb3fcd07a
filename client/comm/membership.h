// This rank's place in one communicator: what its user's thread and the control thread share.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "collectives/engine.h"
#include "proto/net/loop.h"
#include "proto/wire.pb.h"

namespace muster::client {

class Membership {
 public:
  // `ranks` gives each member's rank in the init.
  Membership(uint64_t session, uint64_t id, std::vector<uint32_t> ranks, int self,
             std::unique_ptr<collectives::Engine> engine);
  Membership(const Membership&) = delete;
  Membership& operator=(const Membership&) = delete;
  ~Membership();

  uint64_t id() const { return id_; }
  int self() const { return self_; }
  int size() const { return static_cast<int>(ranks_.size()); }
  const std::vector<uint32_t>& ranks() const { return ranks_; }
  // The rank here of a rank of the init, or -1.
  int Find(uint32_t init_rank) const;
  collectives::Engine& engine() const { return *engine_; }
  // The init's rank that follows this one in the first ring.
  uint32_t NextInRing() const;

  // Notes that the calling thread is the one that uses the communicator.
  void Claim();

  bool failed() const { return failed_.load(std::memory_order_acquire); }
  absl::Status failure() const { return failed() ? failure_ : absl::OkStatus(); }
  // Of a communicator that has failed.
  const v1::Finding& cause() const { return cause_; }
  // Interrupts the engine. Only the first failure counts. For the control thread.
  void Fail(absl::Status failure, v1::Finding cause);

  // For how long the current call has not moved, as far as calls of this and of Sample have seen.
  std::chrono::milliseconds Stalled();
  // The flight record for a root.
  v1::CommunicatorState Sample();
  // The same for this process's communicators of other inits that this one's thread uses.
  void SampleForeign(v1::Progress& progress) const;

 private:
  std::chrono::milliseconds Stalled(const collectives::Flight& flight);

  const uint64_t session_;
  const uint64_t id_;
  const std::vector<uint32_t> ranks_;
  const int self_;
  const std::unique_ptr<collectives::Engine> engine_;
  std::atomic<uint64_t> thread_ = 0;

  std::atomic<bool> failed_ = false;
  // Written once, before failed_.
  absl::Status failure_;
  v1::Finding cause_;

  std::mutex mutex_;
  uint64_t ticks_ = 0;
  net::Clock::time_point moved_ = net::Clock::now();
};

}  // namespace muster::client
