#include "client/runtime/processors.h"

#include <sched.h>
#include <sys/stat.h>

#include <array>
#include <fstream>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/str_split.h"

namespace muster::client {
namespace {

namespace fs = std::filesystem;

std::string ReadAffinity() {
  std::array<cpu_set_t, 8> sets{};  // For 8,192 processors, the most that Linux can be built for.
  if (sched_getaffinity(0, sizeof(sets), sets.data()) != 0) return "";
  std::string mask(reinterpret_cast<const char*>(sets.data()), sizeof(sets));
  mask.resize(mask.find_last_not_of('\0') + 1);
  return mask;
}

// In cores, rounded up; 0 for none, which the files spell "max" or -1.
uint32_t ReadQuota(const fs::path& cgroup, bool version_2) {
  int64_t quota = 0;
  int64_t period = 0;
  if (version_2) {
    std::ifstream(cgroup / "cpu.max") >> quota >> period;
  } else if (std::ifstream(cgroup / "cpu.cfs_quota_us") >> quota; quota > 0) {
    std::ifstream(cgroup / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? static_cast<uint32_t>((quota + period - 1) / period) : 0;
}

}  // namespace

v1::Processors ReadProcessors(const fs::path& membership, const fs::path& hierarchy) {
  v1::Processors processors;
  processors.set_allowed(ReadAffinity());
  std::ifstream lines(membership);
  // Each line is "ID:CONTROLLERS:PATH", and version 2 names no controller.
  for (std::string line; std::getline(lines, line);) {
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    const bool version_2 = fields[1].empty();
    const std::set<std::string> controllers = absl::StrSplit(fields[1], ',');
    if (!version_2 && !controllers.contains("cpu")) continue;
    // From the top down, so that of equal quotas the one that most ranks share is taken. The path
    // begins with "/", which stands for the top.
    fs::path cgroup = version_2 ? hierarchy : hierarchy / "cpu";
    for (const fs::path& name : fs::path(fields[2])) {
      cgroup /= name.relative_path();
      const uint32_t quota = ReadQuota(cgroup, version_2);
      struct stat status = {};
      if (quota != 0 && (processors.quota() == 0 || quota < processors.quota()) &&
          stat(cgroup.c_str(), &status) == 0) {
        processors.set_quota(quota);
        processors.set_quota_group(status.st_ino);
      }
    }
  }
  return processors;
}

}  // namespace muster::client
