// Begins and ends the observation of the process that has loaded the plugin.
#pragma once

#include <cstdint>
#include <string>

namespace muster::nccl {

// What NCCL tells of a new communicator.
struct Identity {
  uint64_t hash = 0;  // The same on all members.
  int nodes = 0;
  int size = 0;
  int rank = 0;

  std::string Name() const;
};

// Starts the observation, the first time that it can. Returns whether the members of `communicator`
// can be ranks of the observed job. Thread-safe.
bool JoinJob(const Identity& communicator);

// Whether NCCL_PROFILE_EVENT_MASK asks for KernelCh events.
bool WantsKernelEvents();

// Ends the observation of this process, with a warning.
void StepAside(const std::string& why);

}  // namespace muster::nccl
