// The memory of muster_mem_alloc: a nameless file, which a link can pass to its peer.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstddef>
#include <memory>
#include <span>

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
  // Gives the pages back to the system at once, although peers may still have them mapped.
  static absl::Status Free(const void* start);
  // The allocation that holds `address`, or null.
  static std::shared_ptr<const Allocation> Holding(const void* address);

  Allocation(Fd file, Mapping memory);

  int file() const { return file_.get(); }
  std::span<const std::byte> bytes() const { return {memory_.data(), memory_.size()}; }
  bool freed() const { return freed_; }

 private:
  const Fd file_;
  const Mapping memory_;
  const pid_t owner_;
  std::atomic<bool> freed_ = false;
};

}  // namespace muster::collectives
