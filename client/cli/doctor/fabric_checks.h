#pragma once

#include <vector>

#include "client/cli/doctor/check.h"
#include "config/settings.h"

namespace muster::cli {

// The libfabric and EFA section of `muster doctor`. Reads sysfs under MUSTER_SYSFS_ROOT.
std::vector<Check> CheckFabric(const config::Settings& settings);

}  // namespace muster::cli
