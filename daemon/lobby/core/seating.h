// Who gets which seat in the next round.
#pragma once

#include "daemon/lobby/core/lineup.h"

namespace muster::lobby {

// A host is benched once it has been blamed for the end of this many rounds.
inline constexpr uint32_t kBlamesToBench = 2;

bool IsBenched(const v1::History& history, const std::string& host);
// Counts one round against the host.
void Blame(v1::History& history, const std::string& host);

// `seats` are the last round's, with null where the node is gone, and `spares` are in the order of
// their claim. Survivors keep their seats, spares fill the empty ones and then any up to
// `max_size`, and the rest close up. A node of a benched host serves only where no other can.
std::vector<const Entrant*> Seat(std::vector<const Entrant*> seats,
                                 std::vector<const Entrant*> spares, uint32_t max_size,
                                 const v1::History& history);

}  // namespace muster::lobby
