// One call on a communicator, and the signature by which ranks check that they made the same one.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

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
  kReduceScatterV,
  kAllGatherV,
  kAllToAllV,
  kGatherV,
  kScatterV,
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
  kInt16,
  kUint16,
};

inline constexpr std::array<uint8_t, 12> kTypeSizes = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 2, 2};

enum class Op : uint8_t { kSum, kProd, kMax, kMin, kAvg, kBand, kBor, kBxor, kPremulSum };

// The peer of a receive that takes a send of any other rank.
inline constexpr Rank kAnySource = -1;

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
  // For an uneven collective: the count of each rank's block, where a buffer has one for every
  // rank. `signature.count` is then that of the buffer with a single block, if there is one.
  const uint64_t* send_counts = nullptr;
  const uint64_t* recv_counts = nullptr;
  double factor = 1;  // For kPremulSum.
  int64_t tag = 0;    // For a transfer.
};

constexpr size_t SizeOf(DataType type) { return kTypeSizes[static_cast<size_t>(type)]; }

constexpr bool IsFloating(DataType type) {
  return type >= DataType::kFloat16 && type <= DataType::kBfloat16;
}
constexpr bool IsBitwise(Op op) { return op >= Op::kBand && op <= Op::kBxor; }

// Whether the kind combines its inputs with an operator.
constexpr bool Reduces(Kind kind) { return kind <= Kind::kReduce || kind == Kind::kReduceScatterV; }
// Whether the ranks' blocks may differ in size.
constexpr bool IsUneven(Kind kind) { return kind >= Kind::kReduceScatterV; }
constexpr bool IsPointToPoint(Kind kind) { return kind == Kind::kSend || kind == Kind::kRecv; }
// Whether `root` is a rank: the root of a collective, or the peer of a transfer.
constexpr bool HasRoot(Kind kind) {
  return kind == Kind::kReduce || kind == Kind::kBroadcast || kind == Kind::kGather ||
         kind == Kind::kScatter || kind == Kind::kGatherV || kind == Kind::kScatterV ||
         IsPointToPoint(kind);
}
// Whether `count` is that of a whole buffer, not of one rank's block in it.
constexpr bool CountsWholeBuffer(Kind kind) {
  return kind == Kind::kAllReduce || kind == Kind::kReduce || kind == Kind::kBroadcast;
}

// As people read it: "all_reduce(count=8, float32, sum)". Distinct signatures read differently.
std::string Describe(const Signature& signature);

// How many blocks each of a call's buffers holds on one rank.
struct Blocks {
  uint64_t send = 0;
  uint64_t recv = 0;
};
Blocks BlocksOf(Kind kind, bool is_root, uint64_t size);

// Whether an uneven collective has `send_counts`, or `recv_counts`, on one rank.
constexpr bool HasSendCounts(Kind kind, bool is_root) {
  return kind == Kind::kReduceScatterV || kind == Kind::kAllToAllV ||
         (kind == Kind::kScatterV && is_root);
}
constexpr bool HasRecvCounts(Kind kind, bool is_root) {
  return kind == Kind::kAllGatherV || kind == Kind::kAllToAllV ||
         (kind == Kind::kGatherV && is_root);
}

// The elements in each buffer of a call that has passed Validate.
uint64_t SendElements(const Call& call, Rank self, int size);
uint64_t RecvElements(const Call& call, Rank self, int size);

// The signature on which all ranks must agree. An uneven collective's count is that of all blocks
// together if every rank knows them, and otherwise 0.
Signature CommonSignature(const Call& call, int size);

}  // namespace muster::collectives
