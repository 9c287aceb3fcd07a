// Notices when the root's address, and no host, is why ranks have not connected.
#pragma once

#include "absl/strings/string_view.h"
#include "proto/diagnosis/roster.h"

namespace muster::diagnosis {

// Rewrites the never_connected finding among `findings`, if `address` gives cause to. `address` is
// the root's, as the rank that started the root spelt it.
void DoubtRootAddress(const Roster& roster, absl::string_view address, Findings& findings);

}  // namespace muster::diagnosis
