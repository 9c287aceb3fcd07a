// What one init has learnt that later inits of the same processes can use. A root knows nothing of
// a rank that has died before its hello, and would wait for that rank until the deadline.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "proto/report.pb.h"

namespace muster::client {

// An init's core keeps adding to this. Only the control thread may read it.
struct Hindsight {
  struct Watch {
    std::string host;
    std::function<bool()> has_ended;
  };

  std::map<uint32_t, std::string> dead;  // The hosts of ranks whose processes have ended.
  std::optional<uint32_t> root_rank;     // The rank in whose process the root runs.
  // By rank: a few processes of this host. These can be looked at when no link to them is left.
  std::map<uint32_t, Watch> watches;
  std::string hosts;  // At rank 0: where all the ranks are, as in MUSTER_HOSTS.
};

// The inits that came before one, and had the same processes as their ranks.
struct Predecessors {
  std::vector<std::shared_ptr<const Hindsight>> inits;
  // For a shrink: the rank that each survivor had before. Empty if the ranks are the same.
  std::vector<uint32_t> former_ranks;

  // The finding that ranks of the later init are dead, if some are.
  std::optional<v1::Finding> FindDead() const;
  // The same, from the watches. A process may also have ended because this init has failed. So any
  // but the root's counts only for a rank that has `joined`, which the root would have told of
  // that.
  std::optional<v1::Finding> FindEnded(bool joined) const;
  // The rank of the later init that is to start an embedded root, if that is known.
  std::optional<uint32_t> RootRank() const;
};

}  // namespace muster::client
