// Which of a host's NICs a rank uses. Each rank works that out alone, from the same facts.
#pragma once

#include <span>
#include <vector>

#include "collectives/options.h"

namespace muster::collectives::ofi {

// The indices of the NICs of the rank at `place`, given the NUMA node of each NIC.
//
// The ranks that are bound to a node divide that node's NICs. The other ranks divide the other
// NICs, and if there are no other ranks, all ranks do, so that no NIC is left idle. A rank whose
// part is under four NICs also uses those that follow it, for the calls in which few ranks send.
std::vector<int> ShareOut(std::span<const int> nic_nodes, const HostPlace& place);

}  // namespace muster::collectives::ofi
