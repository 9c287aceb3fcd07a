// `muster completion`: a script for the shell, made from the table of commands.
#pragma once

#include <vector>

#include "client/cli/command.h"

namespace muster::cli {

Command CompletionCommand(std::vector<Command> (*all_commands)());

}  // namespace muster::cli
