// What a rank runs, and as whom.
#pragma once

#include <string>
#include <vector>

#include "proto/wire.pb.h"

namespace muster::process {

// The name comes from the environment, because a look-up may have to ask a directory server.
std::string UserName();

// "train.py" for `python -u src/train.py --lr 3`: the script's name, or else the program's.
std::string ScriptName(const std::vector<std::string>& command);

// For a command that this user runs. `version` is Muster's.
v1::Program DescribeProgram(const std::vector<std::string>& command, const char* version);

// This process's command; empty if /proc does not show it.
std::vector<std::string> OwnCommand();

}  // namespace muster::process
