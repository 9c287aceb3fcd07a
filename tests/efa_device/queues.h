// The owner's side of queue pairs and completion queues. The mutex of their Nic guards them.
#pragma once

#include <sys/uio.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "tests/efa_device/state.h"
#include "tests/efa_device/wire.h"

namespace muster::efa_device {

inline constexpr size_t kMaxSendSpans = 2;
inline constexpr size_t kInlineBytes = 32;

struct QueuePair;

// A send or an RDMA read.
struct Operation {
  uint64_t id = 0;
  bool is_read = false;
  Address peer = 0;
  uint32_t peer_queue_pair = 0;
  uint32_t qkey = 0;
  uint32_t bytes = 0;
  std::array<Span, kMaxSendSpans> local{};
  std::optional<std::array<std::byte, kInlineBytes>> inline_data;  // In place of `local`.
  Span remote;                                                     // Of a read.
  QueuePair* queue_pair = nullptr;
  std::optional<Clock::time_point> silent_since;
};

struct Completion {
  uint64_t id = 0;
  QueuePair* queue_pair = nullptr;
  bool is_receive = false;
  Code code = Code::kOk;
  uint32_t bytes = 0;
  // Of a receive.
  Address source = 0;
  bool source_is_known = false;
  uint32_t source_queue_pair = 0;
};

struct CompletionQueue {
  std::deque<Completion> ready;
  std::vector<QueuePair*> receivers;
};

class ReceiveQueue {
 public:
  ReceiveQueue(SharedQueuePair& shared, uint32_t capacity);

  // False if the queue is full.
  bool Post(uint64_t id, const Span& buffer);
  // Moves the receives that senders have filled to `ready`.
  void Collect(QueuePair* owner, std::deque<Completion>& ready);

  // For a sender: the oldest posted receive, or null if there is none.
  static SharedReceive* Take(SharedQueuePair& peer);

 private:
  SharedQueuePair& shared_;
  std::vector<uint64_t> ids_;  // By index into the shared receives, as the next two hold.
  std::vector<uint16_t> unused_;
  std::vector<uint16_t> filling_;  // A sender that is stopped keeps one here, and others pass it.
  uint64_t seen_ = 0;              // How far into the ring Collect has come.
};

struct QueuePair {
  SharedQueuePair& shared;
  uint32_t number;
  CompletionQueue& send_completions;
  CompletionQueue& receive_completions;
  ReceiveQueue receives;
  uint32_t free_sends;
  bool retries_for_ever = false;                      // After "receiver not ready".
  std::set<std::pair<Address, uint32_t>> heard_from;  // NICs and their queue pairs.
};

}  // namespace muster::efa_device
