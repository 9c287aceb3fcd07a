// Carries out operations. The side that posted an operation does all its work, so a send completes,
// and a read is served, without the peer polling, as on hardware.
#pragma once

#include <chrono>
#include <optional>
#include <random>
#include <span>

#include "tests/efa_device/copier.h"
#include "tests/efa_device/queues.h"
#include "tests/efa_device/state.h"
#include "tests/efa_device/wire.h"

namespace muster::efa_device {

// For one thread at a time.
class Courier {
 public:
  Courier(const State& state, Address self);

  // When to attempt an operation that is posted now: after its turn on the wire, and any hold.
  Clock::time_point Schedule(const Operation& operation, Clock::time_point now);

  // How the operation has ended, or nothing if it is to be attempted again.
  std::optional<Code> Attempt(Operation& operation, Clock::time_point now);

 private:
  bool Happens(double fraction);
  Clock::duration Between(Clock::duration least, Clock::duration most);
  SharedQueuePair* Find(const Operation& operation) const;
  bool Knows(const SharedQueuePair& peer) const;
  Code Send(const Operation& operation, std::span<const iovec> local, SharedQueuePair& peer);

  const State& state_;
  const Address self_;
  Copier copier_;
  std::mt19937 random_;
};

}  // namespace muster::efa_device
