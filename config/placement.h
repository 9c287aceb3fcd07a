// Decides which list of expected hosts a rank gives its root.
#pragma once

#include "config/launcher.h"
#include "config/settings.h"

namespace muster::config {

// Sets `settings.hosts` from `given`, which is MUSTER_HOSTS, or else from the launcher's list.
// `settings.rank`, `world_size`, `root` and `host_id` must be set where they are known. The list
// only labels reports, so whatever is wrong with it becomes a warning in `settings`, and never an
// error.
void PlaceRanks(const Value& given, const Launch& launch, Settings& settings);

}  // namespace muster::config
