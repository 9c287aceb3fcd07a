// One collective at one size, type and operator: how to run it, check it and time it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "client/cli/bench/pattern.h"
#include "muster/muster.h"

namespace muster::cli {

struct Collective {
  enum class Kind : uint8_t {
    kAllReduce,
    kReduceScatter,
    kReduce,
    kAllGather,
    kAllToAll,
    kBroadcast,
    kGather,
    kScatter,
    kSendRecv,
    kBarrier,
  };
  const char* name;
  const char* summary;
  Kind kind;
  bool reduces = false;
  bool rooted = false;
  // Whether the buffer has a block for each rank, or just one.
  bool wide_send = false;
  bool wide_recv = false;

  // What turns algorithm bandwidth into bus bandwidth, as nccl-tests has it.
  double BusFactor(int ranks) const;
};

// OK, or the thread's last error in the library.
absl::Status ToStatus(muster_status status);

class Trial {
 public:
  struct Shape {
    Collective collective;
    ElementType type;
    std::optional<muster_op> op;
    int root = 0;
    size_t count = 0;  // Of one block.
  };

  // Each of the two buffers holds the wider side.
  Trial(muster_comm* comm, const Shape& shape, bool in_place, std::byte* first, std::byte* second);

  void FillInput() const;
  // Runs once on fresh input, and counts this rank's wrong elements.
  absl::StatusOr<size_t> Check() const;
  // This rank's seconds for one call.
  absl::StatusOr<double> Time(int warmups, int iterations) const;

 private:
  muster_status Run() const;
  muster_status SendRecv() const;
  size_t CountWrong() const;
  size_t block_bytes() const { return shape_.count * shape_.type.bytes; }
  size_t Blocks(bool wide) const { return wide ? static_cast<size_t>(ranks_) : 1; }

  muster_comm* comm_;
  int rank_;
  int ranks_;
  Shape shape_;
  Pattern pattern_;
  bool in_place_;
  std::byte* send_;
  std::byte* recv_;
  std::byte* spare_;
};

}  // namespace muster::cli
