#include "collectives/transport/ofi/efa_sysfs.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <system_error>
#include <tuple>

namespace muster::collectives {
namespace {

namespace fs = std::filesystem;

// Empty where the directory is missing or unreadable.
std::vector<fs::path> Entries(const fs::path& directory) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator it(directory, error), end; !error && it != end; it.increment(error)) {
    entries.push_back(it->path());
  }
  return entries;
}

std::string LinkTarget(const fs::path& link) {
  std::error_code error;
  return fs::read_symlink(link, error).filename().string();
}

fs::path RdmaClass(const std::string& sysfs_root) {
  return fs::path(sysfs_root) / "class/infiniband";
}

}  // namespace

std::string SysfsRoot() {
  const char* root = std::getenv("MUSTER_SYSFS_ROOT");
  return root != nullptr && *root != '\0' ? root : "/sys";
}

std::vector<EfaDevice> ListEfaDevices(const std::string& sysfs_root) {
  std::vector<EfaDevice> devices;
  for (const fs::path& entry : Entries(RdmaClass(sysfs_root))) {
    // Device names follow udev's rules, so only the driver tells EFA from other RDMA devices.
    if (LinkTarget(entry / "device/driver") != "efa") continue;
    EfaDevice& device = devices.emplace_back();
    device.name = entry.filename().string();
    device.pci_address = LinkTarget(entry / "device");
    std::ifstream(entry / "device/device") >> device.pci_device;
  }
  std::sort(devices.begin(), devices.end(), [](const EfaDevice& a, const EfaDevice& b) {
    return std::tie(a.pci_address, a.name) < std::tie(b.pci_address, b.name);
  });
  return devices;
}

bool HasEfaDevice(const std::string& sysfs_root) { return !ListEfaDevices(sysfs_root).empty(); }

std::map<std::string, uint64_t> ReadEfaCounters(const EfaDevice& device,
                                                const std::string& sysfs_root) {
  std::map<std::string, uint64_t> counters;
  for (const fs::path& port : Entries(RdmaClass(sysfs_root) / device.name / "ports")) {
    for (const fs::path& file : Entries(port / "hw_counters")) {
      uint64_t value = 0;
      if (std::ifstream(file) >> value) counters[file.filename().string()] += value;
    }
  }
  return counters;
}

}  // namespace muster::collectives
