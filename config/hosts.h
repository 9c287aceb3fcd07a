// Host lists, which say on which host each rank is expected.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace muster::config {

// Noted by a rank whose host the list has, but only for other ranks.
inline constexpr absl::string_view kMisplaced = "misplaced by the host list";

// The next `ranks` ranks are on `host`. A host may have several runs. Where a list gives a host no
// count, `ranks` is 0 until ShareOut has run.
struct HostRun {
  std::string host;
  int32_t ranks = 0;

  friend bool operator==(const HostRun&, const HostRun&) = default;
};

// Expands one list, which may come in pieces, such as the lines of a file. The limits on its size
// hold for all pieces together, and are checked before memory is taken: a list may be a peer's.
class HostList {
 public:
  // Reads items such as "n[01-04]:8,n07 [fd00::1]:4", Slurm's "n1*4" and LSF's "n1 4".
  absl::Status Add(absl::string_view text);
  // Adds the hosts of one pattern, such as "rack[0-3]_blade[0-7]", with `ranks` ranks each.
  absl::Status AddPattern(absl::string_view pattern, int32_t ranks);

  // InvalidArgument if no host was added.
  absl::StatusOr<std::vector<HostRun>> Finish() &&;

 private:
  absl::Status AddItem(absl::string_view item, absl::string_view lsf_count);

  std::vector<HostRun> runs_;
  size_t name_bytes_ = 0;
};

// Gives the hosts without a count equal shares of the ranks that the others leave, and the first
// of them any remainder. Ranks past `world_size` are cut off, as mpirun leaves spare slots unused.
// If the counts fall short, the last ranks have no run.
std::vector<HostRun> ShareOut(std::vector<HostRun> runs, int world_size);

// Expands `text` with HostList, and applies ShareOut.
absl::StatusOr<std::vector<HostRun>> ParseHosts(absl::string_view text, int world_size);

// Writes text for ParseHosts, with numbered names folded into brackets: "n[01-04,07]:8,login:1".
std::string FormatHosts(const std::vector<HostRun>& runs);
// The same, from the host of each rank. Empty if some name is text that no list can hold, as a
// MUSTER_HOST_ID may be.
std::string ListHostsOfRanks(const std::vector<std::string>& hosts);

// The names in a Slurm host list such as "rack[0-3]_blade[0-7],n9", in order.
absl::StatusOr<std::vector<std::string>> ExpandHostList(absl::string_view text);

// What is equal for all spellings of one host: it may be "n1" in a list and "N1.example.org" to
// itself. An address stays whole, in its shortest spelling.
std::string ShortName(absl::string_view host);

}  // namespace muster::config
