#include "tests/efa_device/queues.h"

#include <numeric>

namespace muster::efa_device {

ReceiveQueue::ReceiveQueue(SharedQueuePair& shared, uint32_t capacity)
    : shared_(shared), ids_(capacity), unused_(capacity) {
  std::iota(unused_.rbegin(), unused_.rend(), 0);
}

bool ReceiveQueue::Post(uint64_t id, const Span& buffer) {
  if (unused_.empty()) return false;
  const uint16_t index = unused_.back();
  unused_.pop_back();
  ids_[index] = id;
  shared_.receives[index].buffer = buffer;
  shared_.receives[index].done = false;
  shared_.ring[shared_.posted % kMaxReceives] = index;
  ++shared_.posted;
  return true;
}

void ReceiveQueue::Collect(QueuePair* owner, std::deque<Completion>& ready) {
  for (; seen_ < shared_.taken; ++seen_) filling_.push_back(shared_.ring[seen_ % kMaxReceives]);
  std::erase_if(filling_, [&](uint16_t index) {
    const SharedReceive& receive = shared_.receives[index];
    if (!receive.done) return false;
    ready.push_back({.id = ids_[index],
                     .queue_pair = owner,
                     .is_receive = true,
                     .code = receive.code,
                     .bytes = receive.bytes,
                     .source = receive.source,
                     .source_is_known = receive.source_is_known,
                     .source_queue_pair = receive.source_queue_pair});
    unused_.push_back(index);
    return true;
  });
}

SharedReceive* ReceiveQueue::Take(SharedQueuePair& peer) {
  for (uint64_t next = peer.taken; next < peer.posted;) {
    const uint16_t index = peer.ring[next % kMaxReceives];
    if (peer.taken.compare_exchange_weak(next, next + 1)) return &peer.receives[index];
  }
  return nullptr;
}

}  // namespace muster::efa_device
