// The memory of muster_mem_alloc: a nameless file, which a link can pass to its peer.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "collectives/transport/fd.h"
#include "collectives/transport/mapping.h"

namespace muster::collectives {

// The static functions use the process's list of allocations, and are callable from any thread.
// Whoever holds an Allocation keeps its addresses from being used again, also after Free, so that
// no registration can come to stand for other memory.
class Allocation {
 public:
  static absl::StatusOr<std::byte*> Make(size_t bytes);
  // Closes the file. Also gives the pages back at once, although peers may still have them mapped,
  // unless a fork has given them to a second process that may still need them.
  static absl::Status Free(const void* start);
  // The allocation that holds `address`, or null.
  static std::shared_ptr<const Allocation> Holding(const void* address);
  // How many allocations the process has freed. Each of those is `freed` before it counts here.
  static uint64_t Frees();

  Allocation(Fd file, Mapping memory);

  // Keeps Free from closing the descriptor during `use`. After Free the descriptor is -1.
  void WithFile(absl::FunctionRef<void(int)> use) const;
  std::span<const std::byte> bytes() const { return {memory_.data(), memory_.size()}; }
  bool freed() const { return freed_; }

 private:
  Fd file_;
  const Mapping memory_;
  const uint64_t forks_before_;
  std::atomic<bool> freed_ = false;
};

}  // namespace muster::collectives
