#include "proto/process/oom_watch.h"

#include <fstream>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace muster::process {

OomWatch::OomWatch() {
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; !kills_ && std::getline(groups, line);) {
    const std::vector<std::string> parts = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (parts.size() != 3 || (parts[1] != "memory" && !parts[1].empty())) continue;
    const bool unified = parts[1].empty();
    // A cgroup without a memory controller of its own, and a container's, count in an ancestor.
    for (std::string path = parts[2] + "/"; !kills_ && !path.empty();) {
      path.resize(path.rfind('/') == path.npos ? 0 : path.rfind('/'));
      file_ = absl::StrCat("/sys/fs/cgroup", unified ? "" : "/memory", path,
                           unified ? "/memory.events" : "/memory.oom_control");
      Reset();
    }
  }
}

std::optional<uint64_t> OomWatch::Count() const {
  std::ifstream file(file_);
  std::string name;
  for (uint64_t count = 0; file >> name >> count;) {
    if (name == "oom_kill") return count;
  }
  return std::nullopt;
}

std::optional<bool> OomWatch::Killed() const {
  const std::optional<uint64_t> now = Count();
  return kills_ && now ? std::optional(*now > *kills_) : std::nullopt;
}

}  // namespace muster::process
