// The settings of this process that decide whether, and how, the efa provider works.
#pragma once

#include <string>
#include <vector>

namespace muster::collectives {

// The soft limit on locked memory: "unlimited", or such as "8192 KiB".
std::string MemlockLimit();
inline constexpr char kMemlockAdvice[] =
    "lift the limit on locked memory: `ulimit -l unlimited`, LimitMEMLOCK=infinity in a systemd "
    "unit (slurmd's too), or `--ulimit memlock=-1` for a container";

// Whether a libfabric variable is set to true.
bool FabricFlagIsOn(const char* name);

// A sentence for each variable whose value makes the installed libfabric call abort(). That happens
// as the efa provider starts, which it does whichever provider is asked for.
std::vector<std::string> AbortingSettings();

// Whether libfabric 1.17, which cannot be asked, reads by RDMA on this host.
bool FirstVersionUsesRdma();

}  // namespace muster::collectives
