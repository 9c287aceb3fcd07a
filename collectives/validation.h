// Refuses calls that no engine could run, before any peer has heard of them.
#pragma once

#include "absl/status/status.h"
#include "collectives/call.h"

namespace muster::collectives {

// InvalidArgument, naming the argument, for a bad root or peer, an operator that the type lacks, a
// missing buffer or list, a size that overflows, or buffers that overlap other than in place.
absl::Status Validate(const Call& call, Rank self, int size);

}  // namespace muster::collectives
