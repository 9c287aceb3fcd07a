// The ports of a root whose launcher names only its host.
#pragma once

#include <cstdint>
#include <vector>

#include "config/settings.h"

namespace muster::config {

// Consecutive blocks of four ports.
struct PortBlocks {
  int first;
  int blocks;
};

inline constexpr PortBlocks kRootPorts = {.first = 29800, .blocks = 550};
// Above those, so that a job can have both, and below the kernel's ephemeral range.
inline constexpr PortBlocks kObserverPorts = {.first = 32000, .blocks = 190};

// One of the blocks, which is never the one that has `master_port`. This function must never
// change, because ranks of different releases must derive the same ports. The attempt is not
// hashed, so that a rank of an earlier attempt finds the new root and is told that it is stale.
std::vector<uint16_t> DerivePorts(const Settings& settings, absl::string_view master_port,
                                  PortBlocks range);

}  // namespace muster::config
