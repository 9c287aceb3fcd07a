// Proves schedules by running those of all ranks on symbols, with no buffering between them.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "collectives/algorithms/schedule.h"

namespace muster::collectives {

// For up to 64 ranks; bit r of `in_place` is rank r's. Finds unmatched messages, deadlocks, hazards
// between a round's sends and its writes, lost or doubled contributions, results that are rounded
// twice or that differ between ranks in their operand order, and shapes that promise too little.
absl::Status Verify(const std::vector<Schedule>& schedules, Kind kind, Rank root,
                    uint64_t in_place);

}  // namespace muster::collectives
