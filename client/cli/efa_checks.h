#pragma once

#include <vector>

#include "client/cli/check.h"

namespace muster::cli {

// The EFA section of `muster doctor`. Reads sysfs under MUSTER_SYSFS_ROOT.
std::vector<Check> CheckEfa();

}  // namespace muster::cli
