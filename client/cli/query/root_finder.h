// Finds the root of a job that runs on Muster itself, or failing that root its deputy or this
// node's daemon.
#pragma once

#include <optional>
#include <string>

#include "client/cli/query/search.h"

namespace muster::cli {

class RootFinder {
 public:
  // Where an answer is second-hand, `caveat` is set to the reason.
  RootFinder(const Search& search, std::string& caveat) : search_(search), caveat_(caveat) {}

  // Fills in the query's identity.
  absl::StatusOr<v1::Answer> Ask(v1::Query query);
  // Asks only at the addresses that the settings, the daemon or Slurm give.
  absl::StatusOr<v1::Answer> AskByAddress(v1::Query query);

 private:
  // Nothing unless a rank on this host has joined a deputy of the job, and that answers.
  std::optional<v1::Answer> AskDeputy(v1::Query query) const;
  absl::StatusOr<v1::Answer> RootFirst(const config::RootAddress& root, v1::Query query);
  absl::StatusOr<v1::Answer> DaemonFirst(v1::Query query);
  absl::StatusOr<v1::Answer> StandIn(v1::Answer answer, const absl::Status& root_error);

  const Search& search_;
  std::string& caveat_;
};

}  // namespace muster::cli
