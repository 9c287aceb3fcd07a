// The list of jobs that `muster jobs` shows and `muster hosts` counts.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/command.h"
#include "client/cli/query/finder.h"
#include "client/cli/query/job_filter.h"
#include "proto/wire.pb.h"

namespace muster::cli {

struct Listing {
  v1::Answer jobs;                       // Live ones first, and then the newest first.
  std::vector<std::string> not_checked;  // Why jobs may be missing, such as a silent peer.
};

// Whom to ask first where the environment, and no flag, names a root.
enum class FirstAsked : uint8_t { kRoot, kDaemon };

// Also prints `not_checked` on stderr.
absl::StatusOr<Listing> ListJobs(Finder& finder, const FilterFlags& flags, FirstAsked first);

Option SinceOption(FilterFlags& flags);
// --since, and the other three.
std::vector<Option> FilterOptions(FilterFlags& flags);

}  // namespace muster::cli
