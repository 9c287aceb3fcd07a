// `muster bench COLLECTIVE`: one rank of a benchmark with the flags and columns of nccl-tests.
#pragma once

#include <vector>

#include "client/cli/command.h"

namespace muster::cli {

std::vector<Command> BenchCommands();

}  // namespace muster::cli
