// `muster hosts`: which hosts the known jobs blame.
#pragma once

#include "client/cli/command.h"

namespace muster::cli {

Command HostsCommand();

}  // namespace muster::cli
