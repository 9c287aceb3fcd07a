// Tells whether the kernel has killed a process of this process's cgroup for lack of memory.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace muster::process {

class OomWatch {
 public:
  OomWatch();

  // Whether there has been such a kill since the last Reset; nothing if the cgroup does not tell.
  std::optional<bool> Killed() const;
  void Reset() { kills_ = Count(); }

 private:
  std::optional<uint64_t> Count() const;

  std::string file_;
  std::optional<uint64_t> kills_;
};

}  // namespace muster::process
