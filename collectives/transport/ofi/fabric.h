// The rails of one transport, and the memory that is registered with them.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "collectives/transport/ofi/locality.h"
#include "collectives/transport/ofi/nics.h"
#include "collectives/transport/ofi/rail.h"

namespace muster::collectives::ofi {

// Bytes that are registered with each rail when they are first used on it.
struct Region {
  std::span<std::byte> bytes;
  uint64_t access = FI_SEND | FI_RECV;
  std::array<Handle<fid_mr>, kMaxRails> registrations;
};

// Buffers of one size, kept for reuse. It grows to the most that were needed at once.
class Pool {
 public:
  struct Return {
    Pool* pool;
    void operator()(Region* region) const { pool->free_.push_back(region); }
  };
  using Lease = std::unique_ptr<Region, Return>;

  explicit Pool(size_t buffer_bytes) : buffer_bytes_(buffer_bytes) {}

  Lease Take();
  size_t leased() const { return buffers_.size() - free_.size(); }

 private:
  struct Buffer;
  size_t buffer_bytes_;
  std::vector<std::shared_ptr<Buffer>> buffers_;
  std::vector<Region*> free_;
};

// Up to here a payload travels with its header, in one packet on EFA.
inline constexpr size_t kEagerBytes = 8192;
inline constexpr size_t kEnvelopeBytes = kEagerBytes + 64;
// Up to here a copy costs less than a registration.
inline constexpr size_t kCopyBytes = size_t{64} << 10;
// The most in one operation. From this size EFA moves data by RDMA.
inline constexpr size_t kPieceBytes = size_t{1} << 20;

class Fabric {
 public:
  static absl::StatusOr<std::unique_ptr<Fabric>> Open(const NicQuery& query);

  int rails() const { return static_cast<int>(rails_.size()); }
  Rail& rail(int index) { return *rails_[index]; }

  Pool& envelopes() { return envelopes_; }
  Pool& copies() { return copies_; }
  // Whole pieces: those to be reduced, and those from pages that cannot be registered.
  Pool& incoming() { return incoming_; }
  Pool& outgoing() { return outgoing_; }

  // `part` lies within the region.
  absl::StatusOr<Extent> Prepare(Region& region, std::span<std::byte> part, int rail);

  absl::Status Register(std::span<std::byte> bytes);
  absl::Status Deregister(std::byte* start);
  // A region given to Register that covers the bytes, or null.
  Region* FindRegistered(std::span<const std::byte> bytes);

  void Poll();
  void PollEvents();
  void Stop();
  // The first failure of a rail as a whole.
  const absl::Status& failure() const { return failure_; }

  // Changes whenever an operation is posted or ends.
  uint64_t activity() const { return activity_; }
  void NoteActivity() { ++activity_; }

 private:
  std::vector<std::unique_ptr<Rail>> rails_;  // Destroyed after all that is registered with them.
  Pool envelopes_{kEnvelopeBytes};
  Pool copies_{kCopyBytes};
  Pool incoming_{kPieceBytes};
  Pool outgoing_{kPieceBytes};
  std::map<const std::byte*, Region> registered_;
  absl::Status failure_;
  uint64_t activity_ = 0;
};

}  // namespace muster::collectives::ofi
