// Properties of this process and host that decide whether the EFA provider can work.
#pragma once

#include <string>
#include <vector>

#include "collectives/transport/ofi/efa_sysfs.h"

namespace muster::collectives {

// The soft limit on locked memory: "unlimited", or such as "8192 KiB".
std::string MemlockLimit();
inline constexpr char kMemlockAdvice[] =
    "lift the limit on locked memory: `ulimit -l unlimited`, LimitMEMLOCK=infinity in a systemd "
    "unit (slurmd's too), or `--ulimit memlock=-1` for a container";

// Whether registered memory survives fork() unaided: Linux 5.13 and rdma-core 35, or later.
bool ForkNeedsNoHelp();

// Whether a libfabric variable is set to true.
bool FabricFlagIsOn(const char* name);

// A sentence for each variable whose value makes the provider call abort().
std::vector<std::string> AbortingSettings(const std::vector<EfaDevice>& devices);

}  // namespace muster::collectives
