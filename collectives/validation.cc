#include "collectives/validation.h"

#include <algorithm>
#include <optional>
#include <span>

#include "absl/strings/str_cat.h"

namespace muster::collectives {
namespace {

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

// The bytes in one buffer of an uneven collective, unless they overflow.
std::optional<int64_t> BytesOf(std::span<const uint64_t> counts, DataType type) {
  int64_t total = 0;
  for (const uint64_t count : counts) {
    int64_t bytes = 0;
    if (__builtin_mul_overflow(count, SizeOf(type), &bytes) ||
        __builtin_add_overflow(total, bytes, &total)) {
      return std::nullopt;
    }
  }
  return total;
}

[[gnu::noinline]] absl::Status CheckUneven(const Call& call, Rank self, int size) {
  const Signature& signature = call.signature;
  const bool is_root = signature.root == self;
  const bool lists_sends = HasSendCounts(signature.kind, is_root);
  const bool lists_receives = HasRecvCounts(signature.kind, is_root);
  if (lists_sends && call.send_counts == nullptr) return Invalid(call, "send_counts is NULL");
  if (lists_receives && call.recv_counts == nullptr) return Invalid(call, "recv_counts is NULL");
  const Blocks blocks = BlocksOf(signature.kind, is_root, size);
  const std::span sends(lists_sends ? call.send_counts : &signature.count, blocks.send);
  const std::span receives(lists_receives ? call.recv_counts : &signature.count, blocks.recv);
  const std::optional<int64_t> send_bytes = BytesOf(sends, signature.type);
  const std::optional<int64_t> recv_bytes = BytesOf(receives, signature.type);
  if (!send_bytes || !recv_bytes) {
    return Invalid(call, "the counts are too large: a buffer's size in bytes overflows");
  }
  if (!sends.empty() && !receives.empty()) {
    const uint64_t sent = sends[lists_sends ? self : 0];
    const uint64_t received = receives[lists_receives ? self : 0];
    if (sent != received) {
      return Invalid(call, "this rank's own block has ", sent, " elements in the send buffer, and ",
                     received, " in the recv buffer");
    }
  }
  if (*send_bytes != 0 && call.send == nullptr) return Invalid(call, "send buffer is NULL");
  if (*recv_bytes != 0 && call.recv == nullptr) return Invalid(call, "recv buffer is NULL");
  const auto send = reinterpret_cast<uintptr_t>(call.send);
  const auto recv = reinterpret_cast<uintptr_t>(call.recv);
  if (std::max(send, recv) < std::min(send + *send_bytes, recv + *recv_bytes)) {
    return Invalid(call, "the send and recv buffers overlap; an uneven call cannot run in place");
  }
  return absl::OkStatus();
}

[[gnu::noinline]] absl::Status CheckOperator(const Call& call) {
  const Signature& signature = call.signature;
  if (signature.op > Op::kPremulSum) return Invalid(call, "op is not a known operator");
  if (IsBitwise(signature.op) != IsFloating(signature.type)) return absl::OkStatus();
  return Invalid(call, "the operator takes only ", IsBitwise(signature.op) ? "integer" : "floating",
                 " types");
}

}  // namespace

[[gnu::flatten]] absl::Status Validate(const Call& call, Rank self, int size) {
  const Signature& signature = call.signature;
  if (static_cast<size_t>(signature.type) >= kTypeSizes.size()) {
    return Invalid(call, "dtype is not a known type");
  }
  if (signature.op > Op::kAvg) {
    if (absl::Status status = CheckOperator(call); !status.ok()) return status;
  }
  if (HasRoot(signature.kind) && (signature.root < 0 || signature.root >= size) &&
      !(signature.kind == Kind::kRecv && signature.root == kAnySource && size > 1)) {
    return Invalid(call, IsPointToPoint(signature.kind) ? "peer" : "root",
                   " must be a rank from 0 to ", size - 1);
  }
  if (IsUneven(signature.kind)) return CheckUneven(call, self, size);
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
