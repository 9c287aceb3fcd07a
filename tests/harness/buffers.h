// The inputs of one call, and what its output must be.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "muster/muster.h"

namespace muster::harness {

struct Call {
  std::string kind;  // The function's name without "muster_".
  size_t count = 0;
  muster_dtype dtype = MUSTER_FLOAT32;
  muster_op op = MUSTER_SUM;
  int peer = 0;  // Or the root.
  bool in_place = false;
  unsigned seed = 0;  // Varies the data, so that a stale result is a wrong one.
};

// Inputs depend on the rank, the block and the element, so that a misplaced one shows.
class Buffers {
 public:
  Buffers(muster_comm* comm, Call call);

  muster_status Run();
  muster_status Start(int64_t tag, muster_request** out);
  // For a receive from any source, once the source is known.
  void ExpectFrom(int source);
  // Once the call has completed: the elements of the output that are not as they should be.
  size_t CountWrong() const;

 private:
  bool Reduces() const;
  double Input(int rank, int block, size_t index) const;
  double Expected(int block, size_t index) const;
  double Reduced(int block, size_t index) const;

  muster_comm* comm_;
  Call call_;
  int rank_;
  int size_;
  size_t width_;
  int recv_blocks_;
  std::vector<char> memory_;
  size_t send_offset_ = 0;
  size_t recv_offset_ = 0;
};

}  // namespace muster::harness
