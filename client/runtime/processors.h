// The processors on which this rank may run.
#pragma once

#include <filesystem>

#include "proto/wire.pb.h"

namespace muster::client {

// The calling thread's affinity mask, and the tightest CPU quota among the process's cgroups and
// their ancestors, in version 1 or 2. A quota that cannot be read counts as none.
v1::Processors ReadProcessors(const std::filesystem::path& membership = "/proc/self/cgroup",
                              const std::filesystem::path& hierarchy = "/sys/fs/cgroup");

}  // namespace muster::client
