// What one communicator needs to copy to and from one CUDA context.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <deque>
#include <memory>

#include "client/device/cuda.h"

namespace muster::client {

class Copier {
  struct Block {
    cuda::Pinned memory;
    size_t bytes;
    bool lent = false;
  };
  struct GiveBack {
    void operator()(Block* block) const { block->lent = false; }
  };

 public:
  // Pinned memory, which goes back to the copier for later calls.
  using Loan = std::unique_ptr<Block, GiveBack>;

  explicit Copier(cuda::Context context)
      : context_(context), to_host_(context), to_device_(context) {}

  // A stream for each direction, so that the two overlap.
  const cuda::Stream& to_host() const { return to_host_; }
  const cuda::Stream& to_device() const { return to_device_; }

  // Nothing is freed before the copier is, because freeing pinned memory waits for the whole GPU.
  Loan Borrow(size_t bytes) {
    constexpr size_t kLeastBytes = 4096;
    bytes = std::bit_ceil(std::max(bytes, kLeastBytes));
    const auto free = std::ranges::find_if(
        blocks_, [&](const Block& block) { return !block.lent && block.bytes == bytes; });
    Block& block = free != blocks_.end()
                       ? *free
                       : blocks_.emplace_back(cuda::AllocatePinned(context_, bytes), bytes);
    block.lent = true;
    return Loan(&block);
  }

 private:
  cuda::Context context_;
  cuda::Stream to_host_;
  cuda::Stream to_device_;
  std::deque<Block> blocks_;
};

}  // namespace muster::client
