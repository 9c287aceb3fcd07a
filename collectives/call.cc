#include "collectives/call.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"

namespace muster::collectives {
namespace {

constexpr std::array kKindNames = {"all_reduce", "reduce_scatter", "reduce", "all_gather",
                                   "all_to_all", "broadcast",      "gather", "scatter",
                                   "barrier",    "send",           "recv",   "split"};
constexpr std::array kTypeNames = {"int8",   "uint8",   "int32",   "uint32",  "int64",
                                   "uint64", "float16", "float32", "float64", "bfloat16"};
static_assert(kTypeNames.size() == kTypeSizes.size());
constexpr std::array kOpNames = {"sum", "prod", "max", "min", "avg"};

// A signature may come from a peer, so any value has a name.
template <typename Enum, size_t N>
std::string Name(const std::array<const char*, N>& names, Enum value) {
  const auto index = static_cast<size_t>(value);
  return index < N ? names[index] : absl::StrCat("unknown ", index);
}

const char* RootName(Kind kind) { return IsPointToPoint(kind) ? "peer" : "root"; }

// How many times `count` elements each buffer holds on one rank.
struct Blocks {
  uint64_t send = 0;
  uint64_t recv = 0;
};

Blocks BlocksOf(Kind kind, bool is_root, uint64_t size) {
  const uint64_t at_root = is_root ? 1 : 0;
  switch (kind) {
    case Kind::kAllReduce:
      return {1, 1};
    case Kind::kReduceScatter:
      return {size, 1};
    case Kind::kReduce:
      return {1, at_root};
    case Kind::kAllGather:
    case Kind::kSplit:
      return {1, size};
    case Kind::kAllToAll:
      return {size, size};
    case Kind::kBroadcast:
      return {at_root, 1};
    case Kind::kGather:
      return {1, at_root * size};
    case Kind::kScatter:
      return {at_root * size, 1};
    case Kind::kSend:
      return {1, 0};
    case Kind::kRecv:
      return {0, 1};
    case Kind::kBarrier:
      break;
  }
  return {};
}

template <typename... Parts>
[[gnu::cold, gnu::noinline]] absl::Status Invalid(const Call& call, Parts... parts) {
  return absl::InvalidArgumentError(absl::StrCat(Describe(call.signature), ": ", parts...));
}

absl::Status CheckBuffers(const Call& call, Blocks blocks, uint64_t block_bytes, Rank self) {
  const bool only_one = IsPointToPoint(call.signature.kind);
  if (blocks.send != 0 && call.send == nullptr) {
    return Invalid(call, only_one ? "buffer" : "send buffer", " is NULL");
  }
  if (blocks.recv != 0 && call.recv == nullptr) {
    return Invalid(call, only_one ? "buffer" : "recv buffer", " is NULL");
  }
  if (blocks.send == 0 || blocks.recv == 0) return absl::OkStatus();
  const auto send = reinterpret_cast<uintptr_t>(call.send);
  const auto recv = reinterpret_cast<uintptr_t>(call.recv);
  if (send + (blocks.send * block_bytes) <= recv || recv + (blocks.recv * block_bytes) <= send) {
    return absl::OkStatus();
  }
  const uint64_t own = static_cast<uint64_t>(self) * block_bytes;
  const char* rule = "send == recv";
  bool in_place = send == recv;
  if (blocks.send < blocks.recv) {
    rule = "send == recv + rank * count";
    in_place = send == recv + own;
  } else if (blocks.send > blocks.recv) {
    rule = "recv == send + rank * count";
    in_place = recv == send + own;
  }
  if (in_place) return absl::OkStatus();
  return Invalid(call, "the send and recv buffers overlap; in place means ", rule);
}

}  // namespace

std::string Describe(const Signature& signature) {
  const Signature unused;
  std::string text = absl::StrCat(Name(kKindNames, signature.kind), "(");
  if (signature != unused) {
    absl::StrAppend(&text, "count=", signature.count, ", ", Name(kTypeNames, signature.type));
  }
  if (Reduces(signature.kind) || signature.op != unused.op) {
    absl::StrAppend(&text, ", ", Name(kOpNames, signature.op));
  }
  if (HasRoot(signature.kind) || signature.root != unused.root) {
    absl::StrAppend(&text, ", ", RootName(signature.kind), "=", signature.root);
  }
  return text + ")";
}

[[gnu::flatten]] absl::Status Validate(const Call& call, Rank self, int size) {
  const Signature& signature = call.signature;
  if (static_cast<size_t>(signature.type) >= kTypeNames.size()) {
    return Invalid(call, "dtype is not a known type");
  }
  if (static_cast<size_t>(signature.op) >= kOpNames.size()) {
    return Invalid(call, "op is not a known operator");
  }
  if (HasRoot(signature.kind) && (signature.root < 0 || signature.root >= size)) {
    return Invalid(call, RootName(signature.kind), " must be a rank from 0 to ", size - 1);
  }
  // Sized as at the root, so that every rank refuses the same counts.
  const Blocks most = BlocksOf(signature.kind, /*is_root=*/true, size);
  int64_t largest = 0;
  if (__builtin_mul_overflow(signature.count,
                             SizeOf(signature.type) * std::max(most.send, most.recv), &largest)) {
    return Invalid(call, "count is too large: the buffer's size in bytes overflows");
  }
  if (signature.count == 0) return absl::OkStatus();
  return CheckBuffers(call, BlocksOf(signature.kind, signature.root == self, size),
                      signature.count * SizeOf(signature.type), self);
}

}  // namespace muster::collectives
