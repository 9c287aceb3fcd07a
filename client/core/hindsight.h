// What one init has learnt that later inits of the same processes can use. A root knows nothing of
// a rank that has died before its hello, and would wait for that rank until the deadline.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "proto/report.pb.h"

namespace muster::client {

// An init's core keeps adding to this. Only the control thread may read it.
struct Hindsight {
  std::map<uint32_t, std::string> dead;  // The hosts of ranks whose processes have ended.
  std::optional<uint32_t> root_rank;     // The rank in whose process the root runs.
};

// The inits that came before one, and had the same processes as their ranks.
struct Predecessors {
  std::vector<std::shared_ptr<const Hindsight>> inits;
  // For a shrink: the rank that each survivor had before. Empty if the ranks are the same.
  std::vector<uint32_t> former_ranks;

  // The finding that ranks of the later init are dead, if some are.
  std::optional<v1::Finding> FindDead() const;
  // The rank of the later init that is to start an embedded root, if that is known.
  std::optional<uint32_t> RootRank() const;
};

}  // namespace muster::client
