#include "collectives/transport/shm/shares.h"

#include <sys/mman.h>

#include <utility>

#include "collectives/transport/containing.h"

namespace muster::collectives {

void OwnShares::Add(std::span<const std::byte> bytes) {
  std::shared_ptr<const Allocation> allocation = Allocation::Holding(bytes.data());
  if (allocation == nullptr) return;
  if (free_indices_.empty()) free_indices_.push_back(kBoardIndex + 1 + shares_.size());
  shares_.emplace(bytes.data(),
                  Share{bytes, std::move(allocation), free_indices_.back(), ++added_});
  free_indices_.pop_back();
}

void OwnShares::Remove(const std::byte* start) {
  const auto entry = shares_.extract(start);
  if (!entry.empty()) free_indices_.push_back(entry.mapped().index);
}

const OwnShares::Share* OwnShares::Find(std::span<const std::byte> bytes) const {
  return FindContaining(shares_, bytes);
}

void PeerShares::Attach(Mapping memory) {
  mprotect(memory.data(), memory.size(), PROT_READ);
  attached_.push_back(std::move(memory));
}

const std::byte* PeerShares::Locate(const SharedPayload& payload, size_t bytes) {
  Mapping& memory = by_index_[payload.index];
  if (payload.fresh != 0) {
    if (attached_.empty()) return nullptr;
    memory = std::move(attached_.front());
    attached_.pop_front();
  }
  const bool within = bytes <= memory.size() && payload.offset <= memory.size() - bytes;
  return within ? memory.data() + payload.offset : nullptr;
}

}  // namespace muster::collectives
