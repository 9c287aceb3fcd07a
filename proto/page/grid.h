// The grid of hosts and ranks. A small job gets a card for every host. A large one gets a map with
// a square for every host, and cards only for the hosts that stand out.
#pragma once

#include "proto/page/fields.h"
#include "proto/page/rank_index.h"

namespace muster::page {

// Empty if nothing is known of any rank.
Fields::List Grid(const RankIndex& index);

}  // namespace muster::page
