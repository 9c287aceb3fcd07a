// Where ranks are expected.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace muster::config {

// The next `ranks` ranks are on `host`. A host may have several runs.
struct HostRun {
  std::string host;
  int32_t ranks = 0;

  friend bool operator==(const HostRun&, const HostRun&) = default;
};

// Reads "n[01-04]:8,n07:4", and never a file: the text may come from a peer. Expansion is bounded.
// Hosts without a count share out what `world_size` leaves.
absl::StatusOr<std::vector<HostRun>> ParseHosts(absl::string_view text, int world_size);

}  // namespace muster::config
