// Staging memory that is registered with one NIC once, and lent out in stretches of any size.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <list>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "collectives/transport/mapping.h"
#include "collectives/transport/ofi/domain.h"
#include "collectives/transport/ofi/wire.h"

namespace muster::collectives::ofi {

// All links of a process share a rail's pools, and a link holds its leases for as long as its peer
// takes. So that a late peer can hold up no other link, a quarter of a pool is kept for messages
// that are needed now, and a pool that stays exhausted for those grows.
class Pool {
  struct Slab;

 public:
  enum class Need : uint8_t {
    kAhead,  // The link has other work under way, and only deepens its pipeline.
    kNow,    // The link cannot move without the memory.
  };

  // Returns its memory to the pool when it is destroyed, which must happen before the pool is.
  class Lease {
   public:
    Lease() = default;
    Lease(Lease&& other) noexcept { Swap(other); }
    Lease& operator=(Lease&& other) noexcept {
      Lease(std::move(other)).Swap(*this);
      return *this;
    }
    ~Lease();

    explicit operator bool() const { return slab_ != nullptr; }
    std::span<std::byte> bytes() const { return bytes_; }
    // What an operation on the bytes passes to libfabric.
    void* descriptor() const;
    // What a peer needs in order to read the bytes.
    Location location() const;

    // Says that the lease's link has failed, and that the memory may never come back. The pool then
    // replaces the memory when it runs short.
    void Orphan();
    bool orphaned() const { return orphaned_; }

   private:
    friend class Pool;
    Lease(Slab& slab, std::span<std::byte> bytes) : slab_(&slab), bytes_(bytes) {}
    void Swap(Lease& other) noexcept {
      std::swap(slab_, other.slab_);
      std::swap(bytes_, other.bytes_);
      std::swap(orphaned_, other.orphaned_);
    }

    Slab* slab_ = nullptr;
    std::span<std::byte> bytes_;
    bool orphaned_ = false;
  };

  // `access` is as for fi_mr_reg. The pages are taken from `numa_node`, unless that is negative.
  Pool(Domain& domain, size_t capacity, uint64_t access, int numa_node)
      : domain_(domain), capacity_(capacity), access_(access), numa_node_(numa_node) {}
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;

  // Maps and registers the pool's capacity.
  absl::Status Open() { return Grow(capacity_); }
  // An empty lease means that there is no room now, and the caller should ask again later.
  absl::StatusOr<Lease> Take(size_t bytes, Need need);

 private:
  struct Slab {
    Pool* pool;
    Mapping memory;
    Handle<fid_mr> registration;             // Null where the domain needs none.
    std::vector<std::span<std::byte>> free;  // In the order of their addresses, and never adjacent.
  };

  absl::Status Grow(size_t bytes);
  Lease FirstFit(size_t bytes);
  bool StaysExhausted();
  void Return(const Lease& lease);

  Domain& domain_;
  const size_t capacity_;
  const uint64_t access_;
  const int numa_node_;
  std::list<Slab> slabs_;
  size_t mapped_ = 0;  // Bytes, as are the next two.
  size_t leased_ = 0;  // Orphans included.
  size_t orphaned_ = 0;
  // Since when a need for now has gone unmet with no lease returned; zero while none has.
  std::chrono::steady_clock::time_point exhausted_since_;
};

}  // namespace muster::collectives::ofi
