#include "client/core/store_client.h"

#include "absl/strings/str_cat.h"
#include "client/core/failure.h"

namespace muster::client {
namespace {

// The root ends a get at the caller's own timeout. This much more is for a root that is silent.
constexpr Duration kGetGrace{5000};

}  // namespace

void StoreClient::Request(event::Store store) {
  Pending pending{store.communicator, kNever};
  if (absl::Status obstacle = Obstacle(pending); !obstacle.ok()) {
    context_.Complete(store.request, std::move(obstacle));
    return;
  }
  Duration limit = communicators_.at(store.communicator).exec_timeout();
  if (store.operation.op() == v1::StoreRequest::GET) {
    limit = std::min(limit, kGetGrace) + BoundedDuration(store.operation.timeout_ms());
  }
  pending.until = context_.now() + limit;
  pending_[store.request] = pending;
  v1::Frame frame;
  *frame.mutable_store_request() = std::move(store.operation);
  frame.mutable_store_request()->set_id(store.request);
  root_.Send(std::move(frame));
}

void StoreClient::OnReply(v1::StoreReply reply) {
  reply.set_value(std::exchange(value_, {}));
  const RequestId request = reply.id();
  if (pending_.erase(request) != 0) context_.Complete(request, Reply{std::move(reply)});
}

absl::Status StoreClient::Obstacle(const Pending& pending) {
  const OpenCommunicator* communicator = Find(communicators_, pending.communicator);
  if (communicator == nullptr)
    return absl::FailedPreconditionError("the communicator was destroyed");
  if (communicator->failed()) return communicator->failure;
  // The request is not sent again, because the root may have carried it out already.
  if (!root_.joined()) {
    return MakeFailure(MUSTER_PEER_FAILED,
                       absl::StrCat("the store is lost with the connection to the root at ",
                                    ToString(context_.config().root)));
  }
  if (pending.until <= context_.now())
    return MakeFailure(MUSTER_TIMEOUT, "the root has not answered");
  return absl::OkStatus();
}

void StoreClient::Advance() {
  if (!root_.joined()) value_.clear();
  std::erase_if(pending_, [&](const auto& entry) {
    const absl::Status obstacle = Obstacle(entry.second);
    if (!obstacle.ok()) context_.Complete(entry.first, obstacle);
    return !obstacle.ok();
  });
}

Instant StoreClient::next_wake() const {
  Instant wake = kNever;
  for (const auto& [request, pending] : pending_) wake = std::min(wake, pending.until);
  return wake;
}

}  // namespace muster::client
