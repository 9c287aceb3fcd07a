// Copies to and from a peer's memory, in a way that the peer can revoke.
//
// A peer that deregisters memory must know that no copy will touch the memory afterwards, and
// cannot wait for a copier that a test has stopped. So a copier announces each copy in the shared
// state before it checks the key, and the kernel reads the copy's length from that announcement.
// The peer sets that length to zero, and waits only while the copying thread can run: a thread
// never stops in the middle of the system call.
#pragma once

#include <sys/uio.h>

#include <cstdint>
#include <span>

#include "tests/efa_device/state.h"

namespace muster::efa_device {

// For one thread at a time.
class Copier {
 public:
  explicit Copier(const State& state);

  Code Write(std::span<const iovec> from, const SharedQueuePair& peer, const Span& to);
  Code Read(const SharedQueuePair& peer, const Span& from, std::span<const iovec> to);

 private:
  Code Copy(long call, unsigned access, std::span<const iovec> local, const SharedQueuePair& peer,
            const Span& remote);

  const State& state_;
  SharedCopy& announced_;
};

// Each returns once no copy can use the key, or the queue pair, which the caller has just closed.
void RevokeKey(const State& state, uint32_t key);
void RevokeQueuePair(const State& state, const SharedQueuePair& queue_pair);

// False once the queue pair is closed, or its process has ended, even if nobody has reaped it.
bool IsAlive(const State& state, const SharedQueuePair& queue_pair);

}  // namespace muster::efa_device
