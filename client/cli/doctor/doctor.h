// `muster doctor`: whether this host and environment are fit to run a rank.
#pragma once

#include "client/cli/command.h"

namespace muster::cli {

Command DoctorCommand();

}  // namespace muster::cli
