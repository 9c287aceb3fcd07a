// What the server and the client both need of gRPC's C API.
#pragma once

#include <grpc/byte_buffer_reader.h>
#include <grpc/grpc.h>
#include <grpc/grpc_security.h>
#if __has_include(<grpc/credentials.h>)
#include <grpc/credentials.h>
#endif

#include <chrono>
#include <memory>

#include "proto/wire/quiet_parse.h"

namespace muster::rpc {

template <auto kRelease>
struct Release {
  template <typename T>
  void operator()(T* handle) const {
    kRelease(handle);
  }
};
template <typename T, auto kRelease>
using Handle = std::unique_ptr<T, Release<kRelease>>;

using Buffer = Handle<grpc_byte_buffer, grpc_byte_buffer_destroy>;
using CallHandle = Handle<grpc_call, grpc_call_unref>;

// Every batch on the queue must have been taken from it.
inline void DestroyQueue(grpc_completion_queue* queue) {
  grpc_completion_queue_shutdown(queue);
  grpc_completion_queue_destroy(queue);
}
using Queue = Handle<grpc_completion_queue, DestroyQueue>;

// Each of these two is a place that gRPC fills in.
struct Slice {
  Slice() = default;
  explicit Slice(absl::string_view text)
      : value(grpc_slice_from_copied_buffer(text.data(), text.size())) {}
  Slice(const Slice&) = delete;
  Slice& operator=(const Slice&) = delete;
  ~Slice() { grpc_slice_unref(value); }

  absl::string_view text() const {
    return {reinterpret_cast<const char*>(GRPC_SLICE_START_PTR(value)), GRPC_SLICE_LENGTH(value)};
  }

  grpc_slice value = grpc_empty_slice();
};
struct Metadata {
  Metadata() { grpc_metadata_array_init(&value); }
  Metadata(const Metadata&) = delete;
  Metadata& operator=(const Metadata&) = delete;
  ~Metadata() { grpc_metadata_array_destroy(&value); }

  grpc_metadata_array value{};
};

// gRPC then runs until the process ends.
inline void StartGrpc() { [[maybe_unused]] static const bool kStarted = (grpc_init(), true); }

inline gpr_timespec After(std::chrono::milliseconds time) {
  return gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                      gpr_time_from_millis(time.count(), GPR_TIMESPAN));
}
inline gpr_timespec Never() { return gpr_inf_future(GPR_CLOCK_MONOTONIC); }

// gRPC only reads an argument's strings.
// NOLINTBEGIN(*-const-cast)
inline grpc_arg Argument(const char* name, int value) {
  return {GRPC_ARG_INTEGER, const_cast<char*>(name), {.integer = value}};
}
inline grpc_arg Argument(const char* name, const char* value) {
  return {GRPC_ARG_STRING, const_cast<char*>(name), {.string = const_cast<char*>(value)}};
}
// NOLINTEND(*-const-cast)

inline Buffer Encode(const google::protobuf::MessageLite& message) {
  Slice bytes(message.SerializeAsString());
  return Buffer(grpc_raw_byte_buffer_create(&bytes.value, 1));
}

// False if there is no buffer, or if that is malformed.
inline bool Decode(const Buffer& buffer, google::protobuf::MessageLite& message) {
  grpc_byte_buffer_reader reader;
  if (!buffer || grpc_byte_buffer_reader_init(&reader, buffer.get()) == 0) return false;
  Slice bytes;
  bytes.value = grpc_byte_buffer_reader_readall(&reader);
  grpc_byte_buffer_reader_destroy(&reader);
  return proto::ParseQuietly(bytes.text(), message);
}

}  // namespace muster::rpc
