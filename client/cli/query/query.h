// The commands that ask about a job, or steer it: why, jobs, ranks, topo, watch, extend and abort.
#pragma once

#include <vector>

#include "client/cli/command.h"

namespace muster::cli {

std::vector<Command> QueryCommands();

}  // namespace muster::cli
