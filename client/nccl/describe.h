// Puts NCCL's calls in the terms of muster/observe.h.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "muster/observe.h"

namespace muster::nccl {

// `peer` is the root, or a transfer's other end. The result has no group yet, and its strings are
// constants. Empty for a function that NCCL 2.30 does not have.
std::optional<muster_observed_call> Describe(const char* function, size_t count,
                                             const char* datatype, int peer);

// The value of muster_observed_call::queue for a CUDA stream.
uint64_t QueueOf(const void* stream);

}  // namespace muster::nccl
