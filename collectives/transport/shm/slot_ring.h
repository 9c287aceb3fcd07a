// The layout of the memory that carries one direction of a link.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "collectives/transport/mapping.h"
#include "collectives/transport/transport.h"

namespace muster::collectives {

// The distance between data that different ranks write. Processors fetch cache lines in pairs.
inline constexpr size_t kApart = 128;

// How a side that has stopped spinning wants to be woken.
enum Sleep : uint8_t { kAwake, kOnFutex, kOnSocket };

// A ring has slots, each with room for a piece of a payload. It may also have a few large buffers,
// which the pieces that fit no slot take in turn. Many small messages can then be under way, while
// large ones keep to little memory, which stays in the caches.
struct RingLayout {
  size_t bytes() const;

  // The counts are powers of two, or 0 for no buffers.
  uint32_t slots = 0;
  uint32_t slot_bytes = 0;
  uint32_t buffers = 0;
  uint32_t buffer_bytes = 0;
};

// The slots of a ring without buffers, which is all that edition 0 knows.
inline constexpr uint32_t kPlainSlots = 16;
inline constexpr uint32_t kMostBuffers = 16;

// For the rings that a rank writes on that lane, if its host has that many ranks.
RingLayout LayoutFor(const EngineOptions& options, size_t host_ranks, Lane lane);
// For a layout that a peer has given.
bool IsValid(const RingLayout& layout);

struct Control {
  alignas(kApart) std::atomic<uint64_t> consumed;  // How many slots the receiver has emptied.
  // How each of the two ends is to be woken: a Sleep. These need no order, since they tell nothing
  // of data, and the first sleep after a change is short.
  alignas(kApart) std::atomic<uint32_t> receiver;
  alignas(kApart) std::atomic<uint32_t> sender;

  // A receiver of edition 0 looks here for the sender's process, and on finding 0 reads only slots.
  alignas(kApart) std::array<std::byte, 25> reserved;
  std::atomic<bool> withdrawn;  // The sender has given up, so a shared payload may have changed.
  RingLayout layout;            // Written before the socket passes the ring on.
};

inline size_t RingLayout::bytes() const {
  return sizeof(Control) + (slots * (slot_bytes + kApart)) + (size_t{buffers} * buffer_bytes);
}

// A Slot is one cache line, which holds a tiny message whole. A larger payload follows that line.
struct Slot {
  // Set in `number` if the slot holds a SharedPayload, in place of the payload.
  static constexpr uint64_t kShared = uint64_t{1} << 62U;

  std::byte* data(size_t bytes) {
    return bytes <= tiny.size() ? tiny.data() : reinterpret_cast<std::byte*>(this + 1);
  }

  std::atomic<uint64_t> number;  // Counts from 1; written last.
  Header header;                 // In the first slot of a message.
  std::array<std::byte, 16> tiny;
};
static_assert(sizeof(Slot) == 64);

// The shared slots for one direction of a link, as one end has mapped them.
class SlotRing {
 public:
  SlotRing() = default;
  SlotRing(RingLayout layout, Mapping memory) : memory_(std::move(memory)), layout_(layout) {}

  bool mapped() const { return memory_.data() != nullptr; }
  const RingLayout& layout() const { return layout_; }
  Control& control() const { return *reinterpret_cast<Control*>(memory_.data()); }
  Slot& slot(uint64_t index) const {
    return *reinterpret_cast<Slot*>(SlotAt(index & (layout_.slots - 1)));
  }

  // Where the next piece of a payload goes, of which that many bytes are left.
  bool TakesBuffer(size_t left) const { return left > layout_.slot_bytes && layout_.buffers != 0; }
  uint32_t next_buffer() const { return buffers_taken_ & (layout_.buffers - 1); }
  std::span<std::byte> TakePiece(Slot& slot, size_t left) {
    if (!TakesBuffer(left)) {
      const size_t bytes = std::min<size_t>(left, layout_.slot_bytes);
      return {slot.data(bytes), bytes};
    }
    std::byte* buffer = SlotAt(layout_.slots) + (size_t{next_buffer()} * layout_.buffer_bytes);
    ++buffers_taken_;
    return {buffer, std::min<size_t>(left, layout_.buffer_bytes)};
  }

 private:
  std::byte* SlotAt(size_t place) const {
    return memory_.data() + sizeof(Control) + (place * (layout_.slot_bytes + kApart));
  }

  Mapping memory_;
  RingLayout layout_;
  uint32_t buffers_taken_ = 0;
};

}  // namespace muster::collectives
