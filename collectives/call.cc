#include "collectives/call.h"

#include <array>
#include <numeric>

#include "absl/strings/str_cat.h"

namespace muster::collectives {
namespace {

constexpr std::array kKindNames = {
    "all_reduce",       "reduce_scatter", "reduce",       "all_gather", "all_to_all", "broadcast",
    "gather",           "scatter",        "barrier",      "send",       "recv",       "split",
    "reduce_scatter_v", "all_gather_v",   "all_to_all_v", "gather_v",   "scatter_v"};
constexpr std::array kTypeNames = {"int8",    "uint8",   "int32",   "uint32",   "int64", "uint64",
                                   "float16", "float32", "float64", "bfloat16", "int16", "uint16"};
static_assert(kTypeNames.size() == kTypeSizes.size());
constexpr std::array kOpNames = {"sum",  "prod", "max",  "min",       "avg",
                                 "band", "bor",  "bxor", "premul_sum"};

// A signature may come from a peer, so any value has a name.
template <typename Enum, size_t N>
std::string Name(const std::array<const char*, N>& names, Enum value) {
  const auto index = static_cast<size_t>(value);
  return index < N ? names[index] : absl::StrCat("unknown ", index);
}

uint64_t Sum(const uint64_t* counts, int size) {
  return std::accumulate(counts, counts + size, uint64_t{0});
}

}  // namespace

std::string Describe(const Signature& signature) {
  const Signature unused;
  std::string text = absl::StrCat(Name(kKindNames, signature.kind), "(");
  if (IsUneven(signature.kind) && signature.count == 0) {
    absl::StrAppend(&text, Name(kTypeNames, signature.type));
  } else if (signature != unused) {
    absl::StrAppend(&text, "count=", signature.count, ", ", Name(kTypeNames, signature.type));
  }
  if (Reduces(signature.kind) || signature.op != unused.op) {
    absl::StrAppend(&text, ", ", Name(kOpNames, signature.op));
  }
  if (signature.kind == Kind::kRecv && signature.root == kAnySource) {
    absl::StrAppend(&text, ", peer=any");
  } else if (HasRoot(signature.kind) || signature.root != unused.root) {
    absl::StrAppend(&text, IsPointToPoint(signature.kind) ? ", peer=" : ", root=", signature.root);
  }
  return text + ")";
}

Blocks BlocksOf(Kind kind, bool is_root, uint64_t size) {
  const uint64_t at_root = is_root ? 1 : 0;
  switch (kind) {
    case Kind::kAllReduce:
      return {1, 1};
    case Kind::kReduceScatter:
    case Kind::kReduceScatterV:
      return {size, 1};
    case Kind::kReduce:
      return {1, at_root};
    case Kind::kAllGather:
    case Kind::kAllGatherV:
    case Kind::kSplit:
      return {1, size};
    case Kind::kAllToAll:
    case Kind::kAllToAllV:
      return {size, size};
    case Kind::kBroadcast:
      return {at_root, 1};
    case Kind::kGather:
    case Kind::kGatherV:
      return {1, at_root * size};
    case Kind::kScatter:
    case Kind::kScatterV:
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

uint64_t SendElements(const Call& call, Rank self, int size) {
  if (call.send_counts != nullptr) return Sum(call.send_counts, size);
  const Signature& signature = call.signature;
  return signature.count * BlocksOf(signature.kind, signature.root == self, size).send;
}

uint64_t RecvElements(const Call& call, Rank self, int size) {
  if (call.recv_counts != nullptr) return Sum(call.recv_counts, size);
  const Signature& signature = call.signature;
  return signature.count * BlocksOf(signature.kind, signature.root == self, size).recv;
}

Signature CommonSignature(const Call& call, int size) {
  Signature signature = call.signature;
  if (IsUneven(signature.kind)) signature.count = 0;
  if (signature.kind == Kind::kReduceScatterV) signature.count = Sum(call.send_counts, size);
  if (signature.kind == Kind::kAllGatherV) signature.count = Sum(call.recv_counts, size);
  return signature;
}

}  // namespace muster::collectives
