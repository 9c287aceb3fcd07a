#include "collectives/transport/ofi/pool.h"

#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <iterator>

#include "absl/strings/str_cat.h"
#include "collectives/transport/ofi/errors.h"

namespace muster::collectives::ofi {
namespace {

constexpr size_t kCacheLine = 64;
// Well under the 0.4 s after which a rank reports a stall, so that a link which waits for staging
// memory is never taken for a link that is down.
constexpr std::chrono::milliseconds kExhaustedFor{50};

size_t Rounded(size_t bytes) { return (bytes + kCacheLine - 1) / kCacheLine * kCacheLine; }

// Only a preference: pages of another node, or small ones, work as well, if more slowly.
void PlaceForDevice(const Mapping& memory, int numa_node) {
  constexpr int kMaskBits = 64;
  madvise(memory.data(), memory.size(), MADV_HUGEPAGE);
  if (numa_node < 0 || numa_node >= kMaskBits) return;
  const uint64_t mask = uint64_t{1} << numa_node;
  syscall(SYS_mbind, memory.data(), memory.size(), MPOL_PREFERRED, &mask, kMaskBits + 1, 0);
}

}  // namespace

Pool::Lease::~Lease() {
  if (slab_ != nullptr) slab_->pool->Return(*this);
}

void* Pool::Lease::descriptor() const {
  return slab_->registration != nullptr ? fi_mr_desc(slab_->registration.get()) : nullptr;
}

Location Pool::Lease::location() const {
  const std::byte* origin = slab_->pool->domain_.is_rxd() ? slab_->memory.data() : nullptr;
  return {reinterpret_cast<uintptr_t>(bytes_.data()) - reinterpret_cast<uintptr_t>(origin),
          fi_mr_key(slab_->registration.get())};
}

void Pool::Lease::Orphan() {
  if (slab_ == nullptr || std::exchange(orphaned_, true)) return;
  slab_->pool->orphaned_ += Rounded(bytes_.size());
}

absl::StatusOr<Pool::Lease> Pool::Take(size_t bytes, Need need) {
  if (need == Need::kAhead && leased_ - orphaned_ + bytes > capacity_ / 4 * 3) return Lease();
  if (Lease lease = FirstFit(bytes)) return lease;
  const bool short_by_orphans = mapped_ - orphaned_ < capacity_;
  if (!short_by_orphans && (need == Need::kAhead || !StaysExhausted())) return Lease();
  if (absl::Status grown = Grow(std::max(Rounded(bytes), capacity_ / 4)); !grown.ok()) return grown;
  return FirstFit(bytes);
}

bool Pool::StaysExhausted() {
  const auto now = std::chrono::steady_clock::now();
  if (exhausted_since_ == decltype(now)()) exhausted_since_ = now;
  return now - exhausted_since_ >= kExhaustedFor;
}

absl::Status Pool::Grow(size_t bytes) {
  Slab slab{.pool = this, .memory = Mapping(bytes)};
  if (slab.memory.data() == nullptr) {
    return CallError(absl::StrCat("cannot map ", bytes, " bytes of staging memory"), errno);
  }
  slab.free = {{slab.memory.data(), bytes}};
  if (domain_.needs_registration() || domain_.is_rxd()) {
    PlaceForDevice(slab.memory, numa_node_);
    absl::StatusOr<Handle<fid_mr>> registration = domain_.Register(slab.free.front(), access_);
    if (!registration.ok()) return registration.status();
    slab.registration = *std::move(registration);
  }
  slabs_.push_back(std::move(slab));
  mapped_ += bytes;
  exhausted_since_ = {};
  return absl::OkStatus();
}

// The lowest address that fits is the likeliest to be in the caches.
Pool::Lease Pool::FirstFit(size_t bytes) {
  const size_t taken = Rounded(bytes);
  for (Slab& slab : slabs_) {
    const auto gap = std::ranges::find_if(slab.free, [taken](auto s) { return s.size() >= taken; });
    if (gap == slab.free.end()) continue;
    Lease lease(slab, gap->first(bytes));
    *gap = gap->subspan(taken);
    if (gap->empty()) slab.free.erase(gap);
    leased_ += taken;
    return lease;
  }
  return {};
}

void Pool::Return(const Lease& lease) {
  const std::span<std::byte> stretch(lease.bytes_.data(), Rounded(lease.bytes_.size()));
  leased_ -= stretch.size();
  if (lease.orphaned_) orphaned_ -= stretch.size();
  exhausted_since_ = {};

  std::vector<std::span<std::byte>>& free = lease.slab_->free;
  const auto join_with_next = [&free](auto gap) {
    const auto next = std::next(gap);
    if (next == free.end() || gap->data() + gap->size() != next->data()) return;
    *gap = {gap->data(), gap->size() + next->size()};
    free.erase(next);
  };
  const auto start = [](std::span<std::byte> gap) { return gap.data(); };
  const auto gap = free.insert(std::ranges::upper_bound(free, stretch.data(), {}, start), stretch);
  join_with_next(gap);
  if (gap != free.begin()) join_with_next(std::prev(gap));
}

}  // namespace muster::collectives::ofi
