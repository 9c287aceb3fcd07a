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
// Hosts without a count share out what `world_size` leaves. Counts past `world_size` are cut
// off, as spare slots are by mpirun; if they fall short, the last ranks have no known host.
absl::StatusOr<std::vector<HostRun>> ParseHosts(absl::string_view text, int world_size);

// The inverse of ParseHosts, with numbered names folded into ranges. A run of 0 ranks has no count.
std::string FormatHosts(const std::vector<HostRun>& runs);

// The names in a Slurm host list such as "rack[0-3]_blade[0-7],n9", in order.
absl::StatusOr<std::vector<std::string>> ExpandHostList(absl::string_view text);

// Turns an MPI host file, or HCCL's rank table, into text for ParseHosts.
absl::StatusOr<std::string> ParseHostFile(absl::string_view content);

}  // namespace muster::config
