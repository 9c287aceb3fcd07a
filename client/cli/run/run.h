// `muster run`: starts the ranks of a local job, or wraps one rank under another launcher.
#pragma once

#include <string>
#include <vector>

#include "client/cli/command.h"

namespace muster::cli {

Command RunCommand();

// Its two halves. Each returns the exit code.
int RunLocalJob(const std::vector<std::string>& command, int size);
int RunWrapped(const std::vector<std::string>& command, bool roll_call);

}  // namespace muster::cli
