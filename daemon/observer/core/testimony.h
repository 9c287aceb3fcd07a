// Answers the root's polls from the logs of one host's ranks.
#pragma once

#include <optional>
#include <vector>

#include "daemon/observer/core/rank_log.h"

namespace muster::observer {

struct LocalRank {
  v1::RankSnapshot Snapshot() const;

  int32_t rank;
  uint64_t incarnation;
  uint32_t pid;
  char process_state = 'R';  // As in RankSnapshot.
  RankLog log{pid};
  std::optional<bool> out_of_memory;  // As in v1::Ending, once the process has gone.
};

// All of the reply but its stacks.
v1::PollReply Testify(const v1::Poll& poll, const std::vector<const LocalRank*>& ranks);

}  // namespace muster::observer
