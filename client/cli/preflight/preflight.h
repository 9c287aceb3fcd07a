#pragma once

#include "client/cli/command.h"

namespace muster::cli {

Command PreflightCommand();

}  // namespace muster::cli
