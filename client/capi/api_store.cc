// The C API: the root's key-value store.

#include "absl/strings/str_cat.h"
#include "client/capi/boundary.h"
#include "client/core/failure.h"
#include "proto/report/text.h"
#include "proto/wire/clock.h"

namespace muster::client {
namespace {

using v1::StoreRequest;

// A request travels as one frame.
constexpr size_t kMaxRequestBytes = proto::kMaxFrameBytes - (size_t{1} << 20);

struct Bytes {
  const void* data = nullptr;
  size_t size = 0;
};

struct Arguments {
  const char* key = "";
  Bytes value;
  Bytes expected;
  int64_t amount = 0;
  int64_t timeout_ms = 0;
};

// Sends the request, and gives the reply to `take`.
template <typename Take>
muster_status Ask(const char* function, muster_comm* comm, StoreRequest::Op op,
                  const Arguments& arguments, const Take& take) {
  return Guard(function, comm, [&](Communicator& communicator) -> absl::Status {
    if (arguments.key == nullptr) return IsNull("key");
    if (arguments.timeout_ms < 0) return absl::InvalidArgumentError("timeout_ms is negative");
    const absl::string_view key = arguments.key;
    for (const Bytes& bytes : {arguments.value, arguments.expected}) {
      if (bytes.data == nullptr && bytes.size != 0) return IsNull("a value");
      if (std::max(bytes.size, key.size()) > proto::kMaxStoreValueBytes) {
        return absl::InvalidArgumentError(
            absl::StrCat("a value is limited to ", proto::kMaxStoreValueBytes >> 20, " MiB"));
      }
    }
    if (key.size() + arguments.value.size + arguments.expected.size > kMaxRequestBytes) {
      return absl::InvalidArgumentError(absl::StrCat("a key and its two values are limited to ",
                                                     kMaxRequestBytes >> 20, " MiB together"));
    }
    StoreRequest request;
    request.set_op(op);
    request.set_key(key.data(), key.size());
    if (arguments.value.size != 0) request.set_value(arguments.value.data, arguments.value.size);
    if (arguments.expected.size != 0)
      request.set_expected(arguments.expected.data, arguments.expected.size);
    request.set_amount(arguments.amount);
    request.set_timeout_ms(BoundedDuration(arguments.timeout_ms).count());
    auto reply = communicator.Store(std::move(request));
    return reply.ok() ? take(*reply) : reply.status();
  });
}

absl::Status Ignore(const v1::StoreReply&) { return absl::OkStatus(); }

absl::Status GiveValue(v1::StoreReply& reply, const void** value, size_t* bytes) {
  struct Kept : std::string {};
  std::string& kept = PerThread<Kept>();
  kept = std::move(*reply.mutable_value());
  if (value != nullptr) *value = reply.found() ? kept.data() : nullptr;
  if (bytes != nullptr) *bytes = kept.size();
  return absl::OkStatus();
}

template <typename T>
absl::Status Give(T value, T* out) {
  if (out != nullptr) *out = value;
  return absl::OkStatus();
}

}  // namespace
}  // namespace muster::client

using muster::client::Ask;
using muster::client::Give;
using muster::client::GiveValue;
using muster::client::Ignore;
using muster::v1::StoreReply;
using muster::v1::StoreRequest;

muster_status muster_store_set(muster_comm* comm, const char* key, const void* value,
                               size_t bytes) {
  return Ask(__func__, comm, StoreRequest::SET, {key, {value, bytes}}, Ignore);
}

muster_status muster_store_append(muster_comm* comm, const char* key, const void* value,
                                  size_t bytes) {
  return Ask(__func__, comm, StoreRequest::APPEND, {key, {value, bytes}}, Ignore);
}

muster_status muster_store_get(muster_comm* comm, const char* key, int64_t timeout_ms,
                               const void** value, size_t* bytes) {
  return Ask(__func__, comm, StoreRequest::GET, {.key = key, .timeout_ms = timeout_ms},
             [&](StoreReply& reply) {
               if (reply.found()) return GiveValue(reply, value, bytes);
               return muster::client::MakeFailure(
                   MUSTER_TIMEOUT, absl::StrCat("no rank has set \"", muster::proto::Printable(key),
                                                "\" within ", timeout_ms, " ms"));
             });
}

muster_status muster_store_add(muster_comm* comm, const char* key, int64_t amount, int64_t* sum) {
  return Ask(__func__, comm, StoreRequest::ADD, {.key = key, .amount = amount},
             [&](const StoreReply& reply) { return Give(reply.number(), sum); });
}

muster_status muster_store_compare_set(muster_comm* comm, const char* key, const void* expected,
                                       size_t expected_bytes, const void* desired,
                                       size_t desired_bytes, const void** value, size_t* bytes) {
  return Ask(__func__, comm, StoreRequest::COMPARE_SET,
             {key, {desired, desired_bytes}, {expected, expected_bytes}},
             [&](StoreReply& reply) { return GiveValue(reply, value, bytes); });
}

muster_status muster_store_delete(muster_comm* comm, const char* key, int* existed) {
  return Ask(__func__, comm, StoreRequest::DELETE, {key},
             [&](const StoreReply& reply) { return Give(reply.found() ? 1 : 0, existed); });
}

muster_status muster_store_list(muster_comm* comm, const void** keys, size_t* bytes) {
  return Ask(__func__, comm, StoreRequest::LIST, {},
             [&](StoreReply& reply) { return GiveValue(reply, keys, bytes); });
}

muster_status muster_store_count(muster_comm* comm, int64_t* keys) {
  return Ask(__func__, comm, StoreRequest::COUNT, {},
             [&](const StoreReply& reply) { return Give(reply.number(), keys); });
}
