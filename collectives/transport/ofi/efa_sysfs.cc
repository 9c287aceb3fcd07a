#include "collectives/transport/ofi/efa_sysfs.h"

#include <sched.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <system_error>
#include <tuple>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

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

// The file holds such as "100 Gb/sec (4X EDR)".
uint64_t ReadRate(const fs::path& file) {
  std::string number;
  double gigabits = 0;
  std::ifstream(file) >> number;
  return absl::SimpleAtod(number, &gigabits) ? static_cast<uint64_t>(gigabits * 1e9 / 8) : 0;
}

cpu_set_t ParseCpus(absl::string_view list) {
  cpu_set_t cpus{};
  for (const absl::string_view range : absl::StrSplit(list, ',')) {
    const std::vector<absl::string_view> ends = absl::StrSplit(range, '-');
    int first = 0;
    int last = 0;
    if (!absl::SimpleAtoi(ends.front(), &first) || !absl::SimpleAtoi(ends.back(), &last)) continue;
    for (int cpu = first; cpu <= std::min(last, CPU_SETSIZE - 1); ++cpu) CPU_SET(cpu, &cpus);
  }
  return cpus;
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
    device.bytes_per_second = ReadRate(entry / "ports/1/rate");
    std::ifstream(entry / "device/numa_node") >> device.numa_node;
    std::ifstream(entry / "device/local_cpulist") >> device.local_cpus;
  }
  std::sort(devices.begin(), devices.end(), [](const EfaDevice& a, const EfaDevice& b) {
    return std::tie(a.pci_address, a.name) < std::tie(b.pci_address, b.name);
  });
  return devices;
}

bool HasEfaDevice(const std::string& sysfs_root) { return !ListEfaDevices(sysfs_root).empty(); }

int NumaNodeAmong(const std::vector<EfaDevice>& devices) {
  cpu_set_t allowed{};
  if (sched_getaffinity(0, sizeof(allowed), &allowed) != 0) return kNoNumaNode;
  for (const EfaDevice& device : devices) {
    cpu_set_t local = ParseCpus(device.local_cpus);
    CPU_AND(&local, &local, &allowed);
    if (CPU_EQUAL(&local, &allowed)) return device.numa_node;
  }
  return kNoNumaNode;
}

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
