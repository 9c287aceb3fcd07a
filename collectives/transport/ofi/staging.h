// What the two halves of a link, Outbox and Inbox, both do with staging memory.
#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <utility>

#include "collectives/transport/ofi/endpoint.h"
#include "collectives/transport/ofi/pool.h"

namespace muster::collectives::ofi {

// The lock on the process's fabric.
using Lock = std::unique_lock<std::mutex>;

// Runs a long copy or reduction while other threads use the fabric.
template <typename Work>
void WithoutLock(Lock& lock, Work work) {
  lock.unlock();
  work();
  lock.lock();
}

// A new operation with a buffer from the pool. Null if the pool has no room now, or on an error,
// which goes to `news`.
inline OperationPtr Stage(Pool& pool, size_t bytes, Pool::Need need,
                          const std::shared_ptr<LinkNews>& news) {
  absl::StatusOr<Pool::Lease> buffer = pool.Take(bytes, need);
  news->failure.Update(buffer.status());
  if (!buffer.ok() || !*buffer) return nullptr;
  ++news->events;
  return std::make_shared<Operation>(Operation{.buffer = *std::move(buffer), .news = news});
}

}  // namespace muster::collectives::ofi
