// The EFA_DEVICE_* variables, which README.md describes.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace muster::efa_device {

struct Settings {
  // Ends the process if a variable has a bad value.
  static Settings FromEnvironment();

  std::string dir;  // Empty if no variable names a folder.
  int host = 0;
  int nics = 0;
  int numa_nodes = 0;
  uint32_t part = 0;
  bool rdma = false;
  bool fork_safe = false;
  uint64_t memlock = 0;
  uint32_t seed = 0;
  double reorder = 0;
  double loss = 0;
  double rnr = 0;
  std::chrono::milliseconds timeout{};
  double rate = 0;  // 0 is no limit.
  std::chrono::microseconds latency{};
};

// The settings as they were at the first call, or at the last ReloadSettings.
const Settings& CurrentSettings();
void ReloadSettings();

// Ends the process: a test must not go on with a device that is set up wrongly.
[[noreturn]] void Die(const std::string& reason);

}  // namespace muster::efa_device
