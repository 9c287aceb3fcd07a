// The limits on a job, which ranks, roots and daemons all enforce.
#pragma once

#include <cstddef>

namespace muster::config {

inline constexpr int kMaxWorldSize = 1 << 21;
// For the name of a job, a step, a communicator or a host.
inline constexpr size_t kMaxNameBytes = 255;

}  // namespace muster::config
