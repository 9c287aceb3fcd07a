// Says how a message differs from the one that was due.
#pragma once

#include <string>

#include "collectives/call.h"
#include "collectives/links/link_table.h"
#include "collectives/options.h"

namespace muster::collectives {

// Names the first thing, in the order that helps a user, in which the headers differ. `collective`
// is the one that this rank is in, if any.
std::string DescribeMismatch(const EngineOptions& options, const Signature& collective,
                             const SlotError& failure);

}  // namespace muster::collectives
