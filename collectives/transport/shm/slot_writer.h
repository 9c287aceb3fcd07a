// Copies payloads into the slots of one link, through the caches or past them.
//
// Where the two ranks' cores share a cache, the caches are the faster way. Where they do not, each
// line of a slot would have to be fetched back from the reader's cache first, and main memory is
// faster. A virtual machine does not know which of its cores share a cache, and that changes as it
// runs, so the writer times both ways now and then.
#pragma once

#include <cstddef>
#include <cstdint>

#include "collectives/kernels/kernels.h"

namespace muster::collectives {

class SlotWriter {
 public:
  // The bytes are ordered before this thread's later writes, as ordinary writes would be.
  void Write(std::byte* slot, const std::byte* payload, size_t bytes) {
    if (bytes >= kLeastStreamedBytes) {
      WriteLarge(slot, payload, bytes);
    } else if (bytes != 0) {
      kernels_.Copy(slot, payload, bytes);
    }
  }

  // Whether a large payload had better stay in this core's cache for the reader to fetch. If so, it
  // counts as a write, so that trials still come round.
  bool Skip();

 private:
  static constexpr size_t kLeastStreamedBytes = size_t{8} << 10;

  void WriteLarge(std::byte* slot, const std::byte* payload, size_t bytes);

  const Kernels kernels_ = SelectKernels(BestIsa(), DataType::kInt8, Op::kSum);
  uint32_t writes_ = 0;
  double cached_time_ = 0;  // For a byte, in the latest trial.
  int votes_ = -1;          // Above 0 if the latest trials favour streaming.
};

}  // namespace muster::collectives
