// Follows calls from their launch to their end on the GPU, which only KernelCh events show.
#pragma once

#include <cstdint>
#include <map>

#include "muster/observe.h"

namespace muster::nccl {

// Calls are known by numbers that are never reused, because NCCL goes on naming a call after it has
// stopped the call's event. An unknown number is ignored. Not thread-safe.
class OpenCalls {
 public:
  // Reports `call`, and returns its number. `batch` stands for the ncclGroupEnd that launches the
  // call: a group's batches run in the order of their numbers, and a batch's calls in any order.
  uint64_t Open(const muster_observed_call& call, uint64_t batch);

  // The call is on its stream, perhaps behind long kernels of the program's, so it is no stall yet.
  void OnLaunched(uint64_t number, int channels);
  // Covers the calls for which NCCL has no event at the launch, such as those on symmetric memory.
  void OnBatchLaunched(uint64_t batch);
  void OnChannelStarted(uint64_t number);
  void OnChannelStopped(uint64_t number);
  void OnGroupClosed(uint32_t group);

 private:
  struct Call {
    uint64_t handle = 0;  // From muster_observe_call.
    uint32_t group = 0;
    uint64_t batch = 0;
    muster_call_state state = MUSTER_CALL_NEEDED;
    int channels = 0;
    int started = 0;
    int stopped = 0;

    void Become(muster_call_state next);
  };
  using Calls = std::map<uint64_t, Call>;

  Calls::iterator Finish(Calls::iterator call);

  Calls calls_;  // By number.
  uint64_t last_number_ = 0;
};

}  // namespace muster::nccl
