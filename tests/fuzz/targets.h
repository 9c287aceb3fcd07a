// Everything that reads bytes from a peer, a file or a user, as functions of those bytes. Each
// aborts where an invariant breaks.
#pragma once

#include <map>
#include <string>

#include "absl/strings/string_view.h"

namespace muster::fuzz {

// By the name of the target's folder in corpus/.
const std::map<std::string, void (*)(absl::string_view)>& Targets();

}  // namespace muster::fuzz
