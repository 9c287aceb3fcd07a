// One call on a communicator, and the signature by which ranks check that they made the same one.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

#include "absl/status/status.h"

namespace muster::collectives {

// The user's number for a member of a communicator.
using Rank = int32_t;

// The values of these three are on the wire; types and operators are also those of the C API.
enum class Kind : uint8_t {
  kAllReduce,
  kReduceScatter,
  kReduce,
  kAllGather,
  kAllToAll,
  kBroadcast,
  kGather,
  kScatter,
  kBarrier,
  kSend,
  kRecv,
  kSplit,  // An all-gather that never matches a user's.
};

enum class DataType : uint8_t {
  kInt8,
  kUint8,
  kInt32,
  kUint32,
  kInt64,
  kUint64,
  kFloat16,
  kFloat32,
  kFloat64,
  kBfloat16,
};

inline constexpr std::array<uint8_t, 10> kTypeSizes = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2};

enum class Op : uint8_t { kSum, kProd, kMax, kMin, kAvg };

// Fields that a kind does not use keep their defaults.
struct Signature {
  Kind kind = Kind::kBarrier;
  DataType type = DataType::kInt8;
  Op op = Op::kSum;
  Rank root = 0;  // For a send or a receive, the peer.
  uint64_t count = 0;

  friend bool operator==(const Signature&, const Signature&) = default;
};

struct Call {
  Signature signature;
  const void* send = nullptr;
  void* recv = nullptr;
};

constexpr size_t SizeOf(DataType type) { return kTypeSizes[static_cast<size_t>(type)]; }

// Whether the kind combines its inputs with an operator.
constexpr bool Reduces(Kind kind) { return kind <= Kind::kReduce; }
constexpr bool IsPointToPoint(Kind kind) { return kind == Kind::kSend || kind == Kind::kRecv; }
// Whether `root` is a rank: the root of a collective, or the peer of a transfer.
constexpr bool HasRoot(Kind kind) {
  return kind == Kind::kReduce || kind == Kind::kBroadcast || kind == Kind::kGather ||
         kind == Kind::kScatter || IsPointToPoint(kind);
}
// Whether `count` is that of a whole buffer, not of one rank's block in it.
constexpr bool CountsWholeBuffer(Kind kind) {
  return kind == Kind::kAllReduce || kind == Kind::kReduce || kind == Kind::kBroadcast;
}

// As people read it: "all_reduce(count=8, float32, sum)". Distinct signatures read differently.
std::string Describe(const Signature& signature);

// InvalidArgument, naming the argument, for a bad root or peer, a missing buffer, a size that
// overflows, or buffers that overlap other than in place.
absl::Status Validate(const Call& call, Rank self, int size);

}  // namespace muster::collectives
