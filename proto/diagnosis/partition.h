// Tells when a root should doubt its own network before that of the ranks that it does not hear.
#pragma once

#include <cstdint>
#include <set>

#include "proto/diagnosis/roster.h"

namespace muster::diagnosis {

// The `lost` ranks on hosts from which no rank is `heard`, if those are several hosts with half
// of the job or more. Whoever listens is then the likelier to be cut off.
std::set<uint32_t> BeyondAPartition(const Roster& roster, const Ranks& heard, const Ranks& lost);

}  // namespace muster::diagnosis
