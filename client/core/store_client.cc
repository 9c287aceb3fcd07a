#include "client/core/store_client.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "client/core/failure.h"
#include "proto/wire/timeouts.h"

namespace muster::client {
namespace {

// How much a rank spends on remembering the keys that it has written, and on each beside its bytes.
constexpr size_t kMaxWrittenBytes = size_t{4} << 20;
constexpr size_t kKeyOverhead = 64;

bool IsGet(const v1::StoreRequest& operation) { return operation.op() == v1::StoreRequest::GET; }

bool Writes(const v1::StoreRequest& operation) {
  return !IsGet(operation) && operation.op() != v1::StoreRequest::COUNT &&
         operation.op() != v1::StoreRequest::LIST;
}

}  // namespace

void StoreClient::Request(event::Store store) {
  Pending pending{store.request, store.communicator, std::move(store.operation), context_.now()};
  if (absl::Status obstacle = Obstacle(pending); !obstacle.ok()) {
    context_.Complete(store.request, std::move(obstacle));
    return;
  }
  // The root ends a get at the caller's own timeout, so the rest is only for a root that is silent.
  // A request must be able to outwait a frozen relay, however short the communicator's timeout is.
  const Duration exec_timeout = communicators_.at(store.communicator).exec_timeout();
  Duration limit =
      IsGet(pending.operation) ? std::min(exec_timeout, timeouts::kRecovery) : exec_timeout;
  if (context_.config().has_relay) limit = std::max(limit, timeouts::kRecovery);
  pending.until = context_.now() + limit + BoundedDuration(pending.operation.timeout_ms());
  pending.operation.set_id(++last_id_);
  Pending& added = pending_.emplace(last_id_, std::move(pending)).first->second;
  if (root_.joined()) Send(added);
}

void StoreClient::Send(Pending& pending) {
  pending.sent = true;
  if (Writes(pending.operation)) NoteWritten(pending.operation.key());
  v1::Frame frame;
  v1::StoreRequest& request = *frame.mutable_store_request() = pending.operation;
  request.set_timeout_ms(TimeLeft(pending).count());
  // A get may wait for long, and the root need not remember the later writes for its sake.
  const auto oldest = std::ranges::find_if(
      pending_, [](const auto& entry) { return Writes(entry.second.operation); });
  request.set_oldest_id(oldest == pending_.end() ? last_id_ : oldest->first);
  root_.Send(std::move(frame));
}

Duration StoreClient::TimeLeft(const Pending& pending) const {
  const Duration timeout = BoundedDuration(pending.operation.timeout_ms());
  return std::max(timeout - Between(pending.asked, context_.now()), Duration(0));
}

void StoreClient::NoteWritten(const std::string& key) {
  if (written_bytes_ > kMaxWrittenBytes || !written_.insert(key).second) return;
  written_bytes_ += key.size() + kKeyOverhead;
  if (written_bytes_ > kMaxWrittenBytes) written_.clear();
}

void StoreClient::ForgetIfUnset(const v1::StoreRequest& operation, const v1::StoreReply& reply) {
  const bool unset = operation.op() == v1::StoreRequest::DELETE ||
                     (operation.op() == v1::StoreRequest::COMPARE_SET && !reply.found());
  const auto writes_it_too = [&](const auto& entry) {
    const v1::StoreRequest& other = entry.second.operation;
    return &other != &operation && Writes(other) && other.key() == operation.key();
  };
  if (!unset || !reply.error().empty() || std::ranges::any_of(pending_, writes_it_too)) return;
  if (written_.erase(operation.key()) != 0) written_bytes_ -= operation.key().size() + kKeyOverhead;
}

void StoreClient::OnJoined(bool recovers) {
  // A write is repeated only if both the root that got it and this one can tell a repeat.
  const bool may_repeat = std::exchange(root_recovers_, recovers) && recovers;
  value_.clear();
  if (recovers && !communicators_.empty()) {
    v1::Frame frame;
    v1::StoreKeys& keys = *frame.mutable_store_keys();
    for (const std::string& key : written_) keys.add_keys(key);
    keys.set_overflowed(written_bytes_ > kMaxWrittenBytes);
    root_.Send(std::move(frame));
  }
  std::erase_if(pending_, [&](const auto& entry) {
    const Pending& pending = entry.second;
    if (may_repeat || !pending.sent || !Writes(pending.operation)) return false;
    context_.Complete(
        pending.request,
        MakeFailure(MUSTER_PEER_FAILED,
                    "the connection to the root broke during this write to the "
                    "store, and a root of release 0.1.0 cannot say what became of it"));
    return true;
  });
  for (auto& [id, pending] : pending_) Send(pending);
}

void StoreClient::OnReply(v1::StoreReply reply) {
  reply.set_value(std::exchange(value_, {}));
  const auto answered = pending_.find(reply.id());
  if (answered == pending_.end()) return;
  Pending& pending = answered->second;
  // The root's time has gone on while this rank was suspended, so the root has given up too soon.
  if (IsGet(pending.operation) && !reply.found() && reply.error().empty() &&
      TimeLeft(pending) > timeouts::kGapCharge) {
    Send(pending);
    return;
  }
  ForgetIfUnset(pending.operation, reply);
  if (reply.lost()) {
    context_.Complete(pending.request, MakeFailure(MUSTER_PEER_FAILED, reply.error()));
  } else {
    context_.Complete(pending.request, Reply{std::move(reply)});
  }
  pending_.erase(answered);
}

absl::Status StoreClient::Obstacle(const Pending& pending) {
  const OpenCommunicator* communicator = Find(communicators_, pending.communicator);
  if (communicator == nullptr)
    return absl::FailedPreconditionError("the communicator was destroyed");
  if (communicator->failed()) return communicator->failure;
  if (root_.gone()) {
    return MakeFailure(MUSTER_PEER_FAILED, absl::StrCat("the store is lost with the root at ",
                                                        ToString(context_.config().root)));
  }
  if (context_.now() < pending.until) return absl::OkStatus();
  // From a get that does not wait, MUSTER_TIMEOUT would be taken to mean that the key is not set.
  const bool only_looks = IsGet(pending.operation) && pending.operation.timeout_ms() == 0;
  return MakeFailure(root_.joined() && !only_looks ? MUSTER_TIMEOUT : MUSTER_PEER_FAILED,
                     absl::StrCat("the root at ", ToString(context_.config().root),
                                  ", which keeps the store, has not answered"));
}

void StoreClient::Advance() {
  std::erase_if(pending_, [&](const auto& entry) {
    const absl::Status obstacle = Obstacle(entry.second);
    if (!obstacle.ok()) context_.Complete(entry.second.request, obstacle);
    return !obstacle.ok();
  });
}

Instant StoreClient::next_wake() const {
  Instant wake = kNever;
  for (const auto& [id, pending] : pending_) wake = std::min(wake, pending.until);
  return wake;
}

}  // namespace muster::client
