// The table of commands.
#pragma once

#include <vector>

#include "client/cli/command.h"

namespace muster::cli {

// In the order of the help.
std::vector<Command> AllCommands();

}  // namespace muster::cli
