#include "tests/efa_device/courier.h"

#include <infiniband/verbs.h>

#include <array>
#include <utility>

#include "tests/efa_device/settings.h"

namespace muster::efa_device {
namespace {

using std::chrono::microseconds;
using LocalMemory = std::array<iovec, kMaxSendSpans>;

// Nothing if a key does not cover its span.
std::optional<LocalMemory> Resolve(Operation& operation, const SharedDomain& domain) {
  LocalMemory memory{};
  if (operation.inline_data.has_value()) {
    memory[0] = {operation.inline_data->data(), operation.bytes};
    return memory;
  }
  for (size_t i = 0; i < kMaxSendSpans; ++i) {
    const Span& span = operation.local[i];
    if (span.size == 0) continue;
    if (!domain.Allows(span, operation.is_read ? IBV_ACCESS_LOCAL_WRITE : 0)) return std::nullopt;
    memory[i] = {reinterpret_cast<void*>(span.start), span.size};
  }
  return memory;
}

}  // namespace

Courier::Courier(const State& state, Address self)
    : state_(state), self_(self), copier_(state), random_(CurrentSettings().seed * 65599 + self) {}

bool Courier::Happens(double fraction) {
  return fraction > 0 && std::bernoulli_distribution(fraction)(random_);
}

Clock::duration Courier::Between(Clock::duration least, Clock::duration most) {
  return Clock::duration(std::uniform_int_distribution(least.count(), most.count())(random_));
}

Clock::time_point Courier::Schedule(const Operation& operation, Clock::time_point now) {
  const Settings& settings = CurrentSettings();
  SharedNic& here = state_->nics[self_];
  SharedNic& there = state_->nics[operation.peer];
  Clock::time_point due = Book(operation.is_read ? Transfer{there, here, operation.bytes, false}
                                                 : Transfer{here, there, operation.bytes, true},
                               settings, now);
  if (Happens(settings.reorder)) due += Between(microseconds(1), microseconds(500));
  // The hardware sends a lost packet again by itself, so a loss shows only as a longer hold.
  if (Happens(settings.loss)) due += Between(microseconds(1000), microseconds(3000));
  return due;
}

std::optional<Code> Courier::Attempt(Operation& operation, Clock::time_point now) {
  const Settings& settings = CurrentSettings();
  QueuePair& own = *operation.queue_pair;
  if (operation.is_read && !settings.rdma) return Code::kUnsupported;
  if (!operation.is_read && operation.bytes > kPacketBytes) return Code::kTooLong;
  const auto local = Resolve(operation, state_.At<SharedDomain>(own.shared.domain));
  if (!local.has_value()) return Code::kBadLocalKey;

  const std::pair destination(operation.peer, operation.peer_queue_pair);
  if (state_->nics[self_].cut || state_->nics[operation.peer].cut) {
    operation.silent_since = operation.silent_since.value_or(now);
    if (now - *operation.silent_since < settings.timeout) return std::nullopt;
    return own.heard_from.contains(destination) ? Code::kUnresponsive : Code::kUnreachable;
  }
  operation.silent_since.reset();
  own.heard_from.insert(destination);

  SharedQueuePair* peer = Find(operation);
  if (peer == nullptr) return Code::kBadQueuePair;
  if (operation.is_read) {
    if (!Knows(*peer)) return Code::kUnknownPeer;
    return copier_.Read(*peer, {operation.remote.start, operation.bytes, operation.remote.key},
                        *local);
  }
  const Code code = Happens(settings.rnr) ? Code::kNotReady : Send(operation, *local, *peer);
  if (code == Code::kNotReady && own.retries_for_ever) return std::nullopt;
  return code;
}

SharedQueuePair* Courier::Find(const Operation& operation) const {
  if (operation.peer_queue_pair >= kMaxQueuePairs) return nullptr;
  const Offset offset = state_->nics[operation.peer].queue_pairs[operation.peer_queue_pair];
  if (offset == 0) return nullptr;
  auto& peer = state_.At<SharedQueuePair>(offset);
  return peer.qkey == operation.qkey && IsAlive(state_, peer) ? &peer : nullptr;
}

// Whether the peer has an address handle for this NIC.
bool Courier::Knows(const SharedQueuePair& peer) const {
  return state_.At<SharedDomain>(peer.domain).handles[self_] > 0;
}

Code Courier::Send(const Operation& operation, std::span<const iovec> local,
                   SharedQueuePair& peer) {
  SharedReceive* receive = ReceiveQueue::Take(peer);
  if (receive == nullptr) return Code::kNotReady;
  const Span& buffer = receive->buffer;
  const bool fits = operation.bytes <= buffer.size;
  const Code code = fits ? copier_.Write(local, peer, {buffer.start, operation.bytes, buffer.key})
                         : Code::kTooLongForReceiver;
  receive->code = code == Code::kOk ? code : fits ? Code::kBadLocalKey : Code::kTooLong;
  receive->bytes = operation.bytes;
  receive->source = self_;
  receive->source_is_known = Knows(peer);
  receive->source_queue_pair = operation.queue_pair->number;
  receive->done = true;
  return code;
}

}  // namespace muster::efa_device
