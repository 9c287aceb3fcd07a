// Asks libfabric for NICs, and picks this rank's.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "collectives/options.h"
#include "collectives/transport/ofi/library.h"

namespace muster::collectives::ofi {

struct NicQuery {
  std::string provider;
  std::string address;  // For providers that run over IP; empty means loopback.
  std::string rails;    // As in MUSTER_RAILS; empty leaves the choice here.
  HostPlace place;
};

struct Nic {
  Info info;
  int numa_node = kNoNumaNode;
};

// One NIC for each rail, and at least one. A failure carries advice.
absl::StatusOr<std::vector<Nic>> ChooseNics(const NicQuery& query);

}  // namespace muster::collectives::ofi
