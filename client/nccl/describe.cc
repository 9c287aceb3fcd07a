#include "client/nccl/describe.h"

#include <algorithm>
#include <array>
#include <string_view>

namespace muster::nccl {
namespace {

struct Function {
  std::string_view name;
  muster_call_kind kind;
  bool reduces;
  bool has_peer;
};

// NCCL turns all-to-all, gather and scatter into sends and receives. It names those three only when
// copy engines carry them.
constexpr std::array<Function, 10> kFunctions = {{
    {"AllReduce", MUSTER_CALL_ALL_REDUCE, true, false},
    {"ReduceScatter", MUSTER_CALL_REDUCE_SCATTER, true, false},
    {"Reduce", MUSTER_CALL_REDUCE, true, true},
    {"AllGather", MUSTER_CALL_ALL_GATHER, false, false},
    {"Broadcast", MUSTER_CALL_BROADCAST, false, true},
    {"Send", MUSTER_CALL_SEND, false, true},
    {"Recv", MUSTER_CALL_RECV, false, true},
    {"AlltoAll", MUSTER_CALL_ALL_TO_ALL, false, false},
    {"Gather", MUSTER_CALL_GATHER, false, true},
    {"Scatter", MUSTER_CALL_SCATTER, false, true},
}};

struct Datatype {
  std::string_view name;
  const char* dtype;
  size_t bytes;
};

constexpr std::array<Datatype, 13> kDatatypes = {{
    {"ncclFloat32", "float32", 4},
    {"ncclBfloat16", "bfloat16", 2},
    {"ncclFloat16", "float16", 2},
    {"ncclFloat64", "float64", 8},
    {"ncclInt8", "int8", 1},
    {"ncclUint8", "uint8", 1},
    {"Unknown", "uint8", 1},  // NCCL has a name for every other type.
    {"ncclInt32", "int32", 4},
    {"ncclUint32", "uint32", 4},
    {"ncclInt64", "int64", 8},
    {"ncclUint64", "uint64", 8},
    {"ncclFloat8e4m3", "float8_e4m3fn", 1},
    {"ncclFloat8e5m2", "float8_e5m2", 1},
}};

template <typename Row, size_t kRows>
const Row* Find(const std::array<Row, kRows>& table, const char* name) {
  if (name == nullptr) return nullptr;
  const auto found = std::ranges::find(table, std::string_view(name), &Row::name);
  return found == table.end() ? nullptr : &*found;
}

}  // namespace

std::optional<muster_observed_call> Describe(const char* function, size_t count,
                                             const char* datatype, int peer) {
  const Function* known = Find(kFunctions, function);
  if (known == nullptr) return std::nullopt;
  muster_observed_call call = {.size = sizeof call,
                               .kind = known->kind,
                               .state = MUSTER_CALL_NEEDED,
                               .peer = known->has_peer ? peer : -1,
                               .count = -1};
  if (const Datatype* type = Find(kDatatypes, datatype)) {
    // NCCL only copies the data of the other calls, so their ranks need agree only in bytes.
    call.count = static_cast<int64_t>(known->reduces ? count : count * type->bytes);
    call.dtype = known->reduces ? type->dtype : "byte";
  }
  return call;
}

uint64_t QueueOf(const void* stream) {
  constexpr uintptr_t kLegacyStream = 1;     // The null stream is this one too.
  constexpr uintptr_t kPerThreadStream = 2;  // Another stream in each thread.
  const auto value = reinterpret_cast<uintptr_t>(stream);
  return value == kPerThreadStream ? 0 : std::max(value, kLegacyStream);
}

}  // namespace muster::nccl
