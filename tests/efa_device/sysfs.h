// A tree that looks like the sysfs of a host with EFA.
#pragma once

#include <string>

#include "tests/efa_device/settings.h"

namespace muster::efa_device {

std::string NicName(int nic);

// How the paths of all the fabric's trees begin.
std::string SysfsPrefix(const Settings& settings);
std::string SysfsRoot(const Settings& settings);

// Makes the tree, unless another process has.
void MakeSysfs(const Settings& settings);

}  // namespace muster::efa_device
