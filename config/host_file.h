// The files in which schedulers, MPIs and HCCL list a job's hosts.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "config/hosts.h"

namespace muster::config {

// Reads HCCL's rank table if `content` is JSON, and otherwise one host or host list on each line.
// An error in a line names the line.
absl::StatusOr<std::vector<HostRun>> ParseHostFile(absl::string_view content);

}  // namespace muster::config
