// `muster bench bootstrap`: a real root against simulated hosts.
#pragma once

#include "client/cli/command.h"

namespace muster::cli {

Command BootstrapCommand();

}  // namespace muster::cli
