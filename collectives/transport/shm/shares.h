// A share is a registered buffer within an Allocation. A peer maps the allocation the first time
// that a payload lies in the share, and then reads such payloads where they lie.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "collectives/transport/mapping.h"
#include "collectives/transport/shm/allocation.h"

namespace muster::collectives {

// The index of the share that a Board is. Those of users' buffers follow.
inline constexpr uint32_t kBoardIndex = 0;

// What a slot holds in place of a payload that lies in a share.
struct SharedPayload {
  uint64_t offset = 0;  // Into the allocation.
  uint32_t index = 0;   // Of the share.
  // Not 0 if `index` now stands for the next allocation that the socket has passed. The slots say
  // so, and not the socket, because a slot of the index's earlier share may still be unread.
  uint32_t fresh = 0;
};

// The shares of one engine.
class OwnShares {
 public:
  struct Share {
    std::span<const std::byte> bytes;
    std::shared_ptr<const Allocation> allocation;
    uint32_t index;   // Is used again after Remove, which bounds the mappings that peers keep.
    uint64_t serial;  // From 1, and never used again.
  };

  // Does nothing for memory that is not an allocation's.
  void Add(std::span<const std::byte> bytes);
  void Remove(const std::byte* start);
  // The share that holds all of the bytes, or null.
  const Share* Find(std::span<const std::byte> bytes) const;

 private:
  std::map<const std::byte*, Share> shares_;
  std::vector<uint32_t> free_indices_;
  uint64_t added_ = 0;
};

// The shares of one peer, as this rank has mapped them.
class PeerShares {
 public:
  // Takes an allocation that the socket has passed.
  void Attach(Mapping memory);
  // Null if the peer has named memory that it has not passed.
  const std::byte* Locate(const SharedPayload& payload, size_t bytes);

 private:
  std::deque<Mapping> attached_;  // Those that no slot has named yet.
  std::map<uint32_t, Mapping> by_index_;
};

}  // namespace muster::collectives
