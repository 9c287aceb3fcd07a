// Memory to which a rank copies a payload once, for several peers to read there.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "collectives/transport/shm/handoff.h"
#include "collectives/transport/shm/shares.h"

namespace muster::collectives {

// A board is cut into places of one size. Its pages outlive its rank, as those of a ring do, so a
// sender need not wait for the readers.
class Board {
 public:
  static constexpr size_t kPlaces = 8;
  static constexpr size_t kPlaceBytes = size_t{256} << 10;
  static constexpr size_t kBytes = kPlaces * kPlaceBytes;

  bool is_open() const { return start_ != nullptr; }
  // `memory` has kBytes, and maps `file`.
  void Open(Fd file, Mapping memory);
  const OwnShares::Share& share() const { return share_; }

  // The place that holds the payload which is being sent; null after Forget, until Take.
  const std::byte* current() const { return readers_ == nullptr ? nullptr : PlaceOf(*readers_); }
  void Forget() { readers_ = nullptr; }
  // Makes the first place that nobody reads the current one, since that is the likeliest to be in a
  // cache. Null if there is none.
  std::byte* Take();
  // The current place is in use until `consumed` has reached `slot`. The count outlives every call.
  void AddReader(const Handoff::Count& consumed, uint64_t slot) {
    readers_->push_back({&consumed, slot});
  }

 private:
  struct Reader {
    const Handoff::Count* consumed;
    uint64_t slot;
  };
  using Readers = std::vector<Reader>;

  std::byte* PlaceOf(const Readers& readers) const {
    return start_ + ((&readers - places_.data()) * kPlaceBytes);
  }

  OwnShares::Share share_{};
  std::byte* start_ = nullptr;
  std::array<Readers, kPlaces> places_;
  Readers* readers_ = nullptr;  // Of the current place.
};

}  // namespace muster::collectives
