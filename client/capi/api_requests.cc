// The C API: calls that are started, and waited for later.

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "client/capi/boundary.h"
#include "collectives/validation.h"
#include "proto/wire/clock.h"

struct muster_request {
  std::shared_ptr<muster::client::Request> request;
};

namespace muster::client {
namespace {

using collectives::Kind;

static_assert(static_cast<int>(Kind::kRecv) == MUSTER_RECV &&
              static_cast<int>(Kind::kScatterV) == MUSTER_SCATTER_V &&
              collectives::kAnySource == MUSTER_ANY_SOURCE);

constexpr size_t kLeastCallSize = offsetof(muster_call, memory);
constexpr size_t kMostCallSize = 4096;  // Anything larger is a field that was never set.

// Keeps only the fields that the kind uses, so that ranks may differ in the others.
absl::StatusOr<collectives::Call> Translate(const muster_call& given, int self) {
  // A C caller may have put any number into an enum.
  const auto number = [](const auto& field) { return std::bit_cast<unsigned>(field); };
  const auto kind = static_cast<Kind>(number(given.kind));
  if (number(given.kind) > MUSTER_SCATTER_V || kind == Kind::kSplit) {
    return IsNoMember("kind", number(given.kind));
  }
  if (kind == Kind::kBarrier) return collectives::Call();
  if (number(given.dtype) > MUSTER_UINT16) return IsNoMember("dtype", number(given.dtype));
  collectives::Call call{{.kind = kind,
                          .type = static_cast<collectives::DataType>(given.dtype),
                          .root = HasRoot(kind) ? given.root : 0,
                          .count = kind == Kind::kAllToAllV ? 0 : given.count},
                         given.send,
                         given.recv};
  if (Reduces(kind)) {
    if (number(given.op) > MUSTER_PREMUL_SUM) return IsNoMember("op", number(given.op));
    call.signature.op = static_cast<collectives::Op>(given.op);
    call.factor = given.factor;
  }
  if (HasSendCounts(kind, given.root == self)) call.send_counts = given.send_counts;
  if (HasRecvCounts(kind, given.root == self)) call.recv_counts = given.recv_counts;
  if (IsPointToPoint(kind)) call.tag = given.tag;
  return call;
}

// For the call that is added to the request next.
absl::Status NoteMemory(const muster_call& given, Request& request) {
  const auto memory = std::bit_cast<unsigned>(given.memory);
  if (memory > MUSTER_CUDA) return IsNoMember("memory", memory);
  if (memory == MUSTER_HOST) return absl::OkStatus();
  auto* const stream = static_cast<cuda::StreamHandle>(given.stream);
  if (cuda::IsCapturing(stream)) {
    return absl::InvalidArgumentError(
        "the stream is being captured, and a CUDA graph cannot hold the call");
  }
  request.device_calls.emplace_back(request.parts.size(), stream);
  return absl::OkStatus();
}

// The calls lie `size` apart, which depends on the header that the program was built with.
absl::Status AddCalls(const Communicator& communicator, const muster_call* calls, int count,
                      Request& request) {
  const size_t size = count == 0 ? 0 : calls->size;
  const auto* bytes = reinterpret_cast<const std::byte*>(calls);
  request.parts.reserve(count);
  for (int i = 0; i < count; ++i, bytes += size) {
    muster_call given{};
    std::memcpy(&given, bytes, std::min(size, sizeof(given)));
    if (size < kLeastCallSize || size > kMostCallSize || given.size != size) {
      return absl::InvalidArgumentError(
          absl::StrCat("calls[", i, "].size must be sizeof(muster_call); use MUSTER_CALL_INIT"));
    }
    if (std::any_of(bytes + std::min(size, sizeof(given)), bytes + size,
                    [](std::byte b) { return b != std::byte{0}; })) {
      return absl::InvalidArgumentError(absl::StrCat(
          "calls[", i, "] sets a field that libmuster " MUSTER_VERSION " does not know"));
    }
    const absl::StatusOr<collectives::Call> call = Translate(given, communicator.rank());
    absl::Status status =
        call.ok() ? Validate(*call, communicator.rank(), communicator.size()) : call.status();
    if (status.ok()) status = NoteMemory(given, request);
    if (!status.ok()) {
      return count == 1
                 ? status
                 : absl::InvalidArgumentError(absl::StrCat("calls[", i, "]: ", status.message()));
    }
    request.Add(*call, communicator.size());
  }
  return absl::OkStatus();
}

template <typename Body>
muster_status GuardRequest(const char* function, muster_request* handle, const Body& body) {
  return Guard(function, [&]() -> absl::Status {
    if (handle == nullptr) return IsNull("request");
    // A listener may free the handle meanwhile.
    const std::shared_ptr<Request> request = handle->request;
    return body(*request);
  });
}

}  // namespace
}  // namespace muster::client

using muster::client::Communicator;
using muster::client::Guard;
using muster::client::GuardRequest;
using muster::client::IsNull;
using muster::client::Request;

muster_status muster_start(muster_comm* comm, const muster_call* calls, int count,
                           muster_request** out) {
  if (out != nullptr) *out = nullptr;
  return Guard(__func__, comm, [&](Communicator& communicator) {
    if (out == nullptr) return IsNull("out");
    if (count < 0) return absl::InvalidArgumentError(absl::StrCat("count is ", count));
    if (calls == nullptr && count != 0) return IsNull("calls");
    auto handle = std::make_unique<muster_request>(std::make_shared<Request>());
    absl::Status status =
        muster::client::RequireNoGroup("a request cannot be started inside a group");
    if (status.ok())
      status = muster::client::AddCalls(communicator, calls, count, *handle->request);
    if (status.ok()) status = communicator.Start(handle->request);
    if (status.ok()) *out = handle.release();
    return status;
  });
}

muster_status muster_request_wait(muster_request* request) {
  return GuardRequest(__func__, request, [](Request& own) { return own.queue().Wait(own); });
}

muster_status muster_request_test(muster_request* request, int64_t timeout_ms, int* done) {
  if (done != nullptr) *done = 0;
  return GuardRequest(__func__, request, [&](Request& own) {
    if (done == nullptr) return IsNull("done");
    if (timeout_ms < 0) return absl::InvalidArgumentError("timeout_ms is negative");
    absl::Status status = own.queue().Wait(own, muster::BoundedDuration(timeout_ms));
    if (!own.done()) return status;
    *done = 1;
    return own.queue().Wait(own);  // It may have finished, and failed, since the first wait ended.
  });
}

muster_status muster_request_notify(muster_request* request, muster_finished_fn finished,
                                    void* context) {
  return GuardRequest(__func__, request, [&](Request& own) {
    if (finished == nullptr) return IsNull("finished");
    return own.queue().Listen(own, [=] { finished(context); });
  });
}

muster_status muster_request_source(muster_request* request, int index, int* out) {
  return GuardRequest(__func__, request, [&](Request& own) {
    if (out == nullptr) return IsNull("out");
    if (!own.done()) return absl::FailedPreconditionError("the request has not finished");
    if (index < 0 || index >= std::ssize(own.parts) ||
        own.parts[index].call.signature.kind != muster::collectives::Kind::kRecv) {
      return absl::InvalidArgumentError(
          absl::StrCat("call ", index, " of the request is no receive"));
    }
    absl::Status status = own.queue().Wait(own);
    if (status.ok()) *out = own.parts[index].call.signature.root;
    return status;
  });
}

void muster_request_free(muster_request* request) { delete request; }
