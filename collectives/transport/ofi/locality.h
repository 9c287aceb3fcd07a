// Which of a host's NICs a rank should use.
#pragma once

#include <rdma/fabric.h>
#include <sched.h>

#include <span>
#include <vector>

#include "absl/status/statusor.h"

namespace muster::collectives::ofi {

// More would cost memory and polling, and one process cannot fill them.
inline constexpr int kMaxRails = 4;

// For each device, whether it hangs off a part of the machine that holds one of `cpus`. Asks hwloc,
// which is loaded now; Unavailable without it.
absl::StatusOr<std::vector<bool>> NearDevices(std::span<const fi_pci_attr> devices,
                                              const cpu_set_t& cpus);

// Indices of up to kMaxRails NICs: near ones if there are any, starting at a different one for each
// of the host's ranks.
std::vector<int> ShareOut(const std::vector<bool>& near, int local_rank, int local_size);

}  // namespace muster::collectives::ofi
