// What the kernel says about EFA devices. None of this loads libfabric.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "collectives/options.h"

namespace muster::collectives {

// "/sys", or MUSTER_SYSFS_ROOT where that is set.
std::string SysfsRoot();

struct EfaDevice {
  std::string name;               // "rdmap0s29"; libfabric calls its domain "rdmap0s29-rdm".
  std::string pci_address;        // "0000:00:1d.0"
  std::string pci_device;         // "0xefa1"; empty where it cannot be read.
  uint64_t bytes_per_second = 0;  // The rate of its link; 0 where that cannot be read.
  int numa_node = kNoNumaNode;
  std::string local_cpus;  // Those of its NUMA node, such as "0-47,96-143".
};

// The devices that the efa driver holds, in PCI order.
std::vector<EfaDevice> ListEfaDevices(const std::string& sysfs_root = SysfsRoot());

bool HasEfaDevice(const std::string& sysfs_root = SysfsRoot());

// The NUMA node of the devices whose local CPUs include all that this thread may run on.
// kNoNumaNode if the thread is not bound to such a node.
int NumaNodeAmong(const std::vector<EfaDevice>& devices);

// The hardware counters that this driver has, summed over the device's ports.
std::map<std::string, uint64_t> ReadEfaCounters(const EfaDevice& device,
                                                const std::string& sysfs_root = SysfsRoot());

}  // namespace muster::collectives
