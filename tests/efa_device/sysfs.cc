#include "tests/efa_device/sysfs.h"

#include <unistd.h>

#include <array>
#include <cstdio>
#include <filesystem>

namespace muster::efa_device {
namespace {

namespace fs = std::filesystem;

template <typename T>
std::string Print(const char* format, T value) {
  std::array<char, 64> text{};
  std::snprintf(text.data(), text.size(), format, value);
  return text.data();
}

// Not a stream: this runs before the C++ library's own initializers may have.
void Write(const fs::path& path, const std::string& line) {
  fs::create_directories(path.parent_path());
  FILE* file = std::fopen(path.c_str(), "we");
  if (file == nullptr || std::fprintf(file, "%s\n", line.c_str()) < 0 || std::fclose(file) != 0) {
    Die("cannot write " + path.string());
  }
}

std::string Gigabits(const Settings& settings) {
  return Print("%.9g", settings.rate > 0 ? settings.rate * 8 / 1e9 : 100);
}

void AddNic(const Settings& settings, const fs::path& root, int nic) {
  const fs::path pci = fs::path("devices") / Print("0000:%02x:00.0", 0x10 + nic);
  const int node = nic * settings.numa_nodes / settings.nics;
  Write(root / pci / "vendor", "0x1d0f");
  Write(root / pci / "device", Print("0x%04x", settings.part));
  Write(root / pci / "numa_node", std::to_string(node));
  Write(root / pci / "local_cpulist", settings.numa_nodes > 1
                                          ? std::to_string(node)
                                          : Print("0-%ld", sysconf(_SC_NPROCESSORS_CONF) - 1));
  fs::create_directory_symlink("../../bus/pci/drivers/efa", root / pci / "driver");

  const fs::path device = root / "class/infiniband" / NicName(nic);
  Write(device / "ports/1/rate", Gigabits(settings) + " Gb/sec (4X EDR)");
  Write(device / "ports/1/state", "4: ACTIVE");
  fs::create_directory_symlink("../../.." / pci, device / "device");
}

}  // namespace

std::string NicName(int nic) { return Print("rdmap%ds0", nic); }

std::string SysfsPrefix(const Settings& settings) { return settings.dir + "/sysfs-"; }

// The name holds every setting that the tree shows, so no process finds a tree that is not its own.
std::string SysfsRoot(const Settings& settings) {
  return SysfsPrefix(settings) + Print("host%d", settings.host) + Print("-%dx", settings.nics) +
         Print("%x-", settings.part) + Gigabits(settings) + Print("g-numa%d", settings.numa_nodes);
}

void MakeSysfs(const Settings& settings) try {
  const fs::path root = SysfsRoot(settings);
  if (fs::exists(root)) return;
  const fs::path draft = settings.dir + Print("/draft%d", getpid());
  fs::create_directories(draft / "bus/pci/drivers/efa");
  Write(draft / "class/infiniband_verbs/abi_version", "6");
  for (int nic = 0; nic < settings.nics; ++nic) AddNic(settings, draft, nic);
  std::error_code lost_the_race;
  fs::rename(draft, root, lost_the_race);
  fs::remove_all(draft);
} catch (const fs::filesystem_error& error) {
  Die(error.what());
}

}  // namespace muster::efa_device
