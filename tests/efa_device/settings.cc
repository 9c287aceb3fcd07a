#include "tests/efa_device/settings.h"

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <list>

#include "tests/efa_device/state.h"

namespace muster::efa_device {
namespace {

template <typename T>
T Number(const std::string& suffix, double otherwise, double least, double most) {
  const std::string name = "EFA_DEVICE_" + suffix;
  const char* text = std::getenv(name.c_str());
  if (text == nullptr) return static_cast<T>(otherwise);
  char* end = nullptr;
  const double value = std::strtod(text, &end);
  if (end == text || *end != '\0' || !(value >= least && value <= most)) {
    Die(name + "=" + text + " is not a number from " + std::to_string(std::int64_t(least)) +
        " to " + std::to_string(std::int64_t(most)));
  }
  return static_cast<T>(value);
}

std::string Folder() {
  if (const char* dir = std::getenv("EFA_DEVICE_DIR"); dir != nullptr && *dir != '\0') {
    return std::filesystem::absolute(dir);
  }
  const char* bazel = std::getenv("TEST_TMPDIR");
  return bazel != nullptr ? std::string(bazel) + "/efa" : "";
}

// Other threads may still be reading earlier settings, so none are ever freed.
const Settings* Read() {
  static auto* const all = new std::list<Settings>;
  return &all->emplace_back(Settings::FromEnvironment());
}

std::atomic<const Settings*>& Current() {
  static std::atomic<const Settings*> current = Read();
  return current;
}

}  // namespace

Settings Settings::FromEnvironment() {
  constexpr double kHuge = 1e18;
  const bool rdma = Number<bool>("RDMA", 1, 0, 1);
  return {.dir = Folder(),
          .host = Number<int>("HOST", 0, 0, kMaxHosts - 1),
          .nics = Number<int>("NICS", 1, 0, kMaxNics),
          .numa_nodes = Number<int>("NUMA_NODES", 1, 1, kMaxNics),
          .part = Number<uint32_t>("PART", rdma ? 0xefa2 : 0xefa0, 0, 0xffff),
          .rdma = rdma,
          .fork_safe = Number<bool>("FORK_SAFE", 1, 0, 1),
          .memlock = Number<uint64_t>("MEMLOCK", kHuge, 0, kHuge),
          .seed = Number<uint32_t>("SEED", 1, 0, UINT32_MAX),
          .reorder = Number<double>("REORDER", 0, 0, 1),
          .loss = Number<double>("LOSS", 0, 0, 1),
          .rnr = Number<double>("RNR", 0, 0, 1),
          .timeout = std::chrono::milliseconds(Number<int64_t>("TIMEOUT_MS", 15000, 0, 1e9)),
          .rate = Number<double>("RATE", 0, 0, kHuge),
          .latency = std::chrono::microseconds(Number<int64_t>("LATENCY_US", 0, 0, 1e9))};
}

const Settings& CurrentSettings() { return *Current(); }

void ReloadSettings() { Current() = Read(); }

void Die(const std::string& reason) {
  std::fprintf(stderr, "emulated EFA device: %s\n", reason.c_str());
  std::abort();
}

}  // namespace muster::efa_device
