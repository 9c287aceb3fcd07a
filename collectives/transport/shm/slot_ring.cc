#include "collectives/transport/shm/slot_ring.h"

#include <bit>

namespace muster::collectives {
namespace {

constexpr uint32_t kLargestPiece = 32 << 10;
constexpr uint32_t kSmallestPiece = 128;
// The memory for the large pieces of all the rings that one rank writes on one lane. The rank maps
// as much again for the rings that it reads.
constexpr size_t kBudget = size_t{6} << 20;
// What a slot holds in a ring with buffers.
constexpr uint32_t kSmallPiece = 1024;
// Where ranks take turns on the cores, the slots and buffers of all links share the same caches.
constexpr uint32_t kCrowdedBufferBytes = 128 << 10;

}  // namespace

bool IsValid(const RingLayout& layout) {
  const auto fits = [](uint32_t bytes) {
    return std::has_single_bit(bytes) && bytes >= kSmallestPiece && bytes <= kMaxMessageBytes;
  };
  return std::has_single_bit(layout.slots) && fits(layout.slot_bytes) &&
         (layout.buffers == 0 ||
          (std::has_single_bit(layout.buffers) && fits(layout.buffer_bytes)));
}

// Transfers keep to a ring without buffers, in which more of an early message fits.
RingLayout LayoutFor(const EngineOptions& options, size_t host_ranks, Lane lane) {
  const size_t part = std::bit_floor(kBudget / kPlainSlots / std::max<size_t>(host_ranks - 1, 1));
  const auto piece = static_cast<uint32_t>(std::clamp<size_t>(part, kSmallestPiece, kLargestPiece));
  // The slots of a ring with buffers have a quarter of the room of kMostBuffers buffers.
  const uint32_t slots = kMostBuffers * piece / 4 / kSmallPiece;
  if (options.edition == 0 || lane != kCollectiveLane || slots <= kPlainSlots) {
    return {kPlainSlots, piece};
  }
  if (host_ranks <= static_cast<size_t>(options.cores)) {
    return {slots, kSmallPiece, kMostBuffers, piece};
  }
  return {slots, kSmallestPiece, std::min(kCrowdedBufferBytes / piece, kMostBuffers), piece};
}

}  // namespace muster::collectives
