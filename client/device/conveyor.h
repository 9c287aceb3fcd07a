// Stands before an engine, and takes operations with GPU buffers through pinned memory. Operations
// reach the engine in the order of Start, so one that waits for its stream holds back later ones.
#pragma once

#include <atomic>
#include <chrono>
#include <deque>
#include <list>
#include <map>
#include <vector>

#include "absl/status/status.h"
#include "client/device/copier.h"
#include "client/device/device_call.h"
#include "collectives/engine.h"
#include "collectives/operation.h"
#include "proto/wire/clock.h"

namespace muster::client {

struct Cargo : collectives::Operation {
  std::list<DeviceCall> device_calls;  // The conveyor empties it when the operation ends.
};

// One thread at a time.
class Conveyor {
 public:
  // The engine outlives the conveyor. `stream_timeout` bounds a wait for a user's stream.
  Conveyor(collectives::Engine& engine, collectives::Rank self, int size, Duration stream_timeout)
      : engine_(engine), self_(self), size_(size), stream_timeout_(stream_timeout) {}

  // Unlike the other methods, this is for any thread.
  void set_stream_timeout(Duration timeout) { stream_timeout_ = timeout; }

  // As the engine's two, for operations that are Cargo. After an error or an exception, call Clear.
  void Start(Cargo& cargo);
  absl::Status Advance(const collectives::Engine::Patience& patience,
                       std::vector<collectives::Operation*>& finished);
  // Lets go of all operations, once the copies that are under way have ended. The engine must be
  // done with the operations.
  void Clear();

 private:
  using Clock = std::chrono::steady_clock;
  enum class Stage : uint8_t { kAwaitsStream, kAwaitsInput, kRuns, kDelivers };
  struct Load {
    Cargo* cargo;
    Stage stage = Stage::kAwaitsStream;
  };

  bool Pump(std::vector<collectives::Operation*>& finished);
  bool Begin(Load& load);
  bool Admit();
  void Sort(std::vector<collectives::Operation*>& finished);
  bool NeedsPolling() const;

  collectives::Engine& engine_;
  const collectives::Rank self_;
  const int size_;
  std::atomic<Duration> stream_timeout_;
  std::map<cuda::Context, Copier> copiers_;
  std::deque<Load> held_;     // Not yet given to the engine.
  std::list<Load> admitted_;  // Of those that have been, the ones with GPU buffers.
  std::vector<collectives::Operation*> ran_;
  Clock::time_point moved_;    // When a copy last began or ended.
  Clock::time_point blocked_;  // Since when a thread has waited with the first of `held_` unmoved.
};

}  // namespace muster::client
