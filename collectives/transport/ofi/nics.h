// Asks libfabric for NICs, and picks this rank's.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "collectives/transport/ofi/library.h"

namespace muster::collectives::ofi {

struct NicQuery {
  std::string provider;
  std::string address;  // For providers that run over IP; empty means loopback.
  std::string rails;    // As in MUSTER_RAILS; empty leaves the choice here.
  int local_rank = 0;
  int local_size = 1;
  std::function<void(const std::string&)> warn;
};

// One description for each rail, at least one. A failure carries advice.
absl::StatusOr<std::vector<Info>> ChooseNics(const NicQuery& query);

}  // namespace muster::collectives::ofi
