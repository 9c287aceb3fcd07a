// What a rank tells the root about its fabric, and what the rank's engines get back from the table.
#pragma once

#include <cstdint>
#include <optional>

#include "collectives/options.h"
#include "config/settings.h"
#include "proto/wire.pb.h"
#include "proto/wire/cluster_table.h"

namespace muster::client {

// Fills in the profile's `efa` and `fabric`, from this host's devices.
void DescribeFabric(const config::Settings& settings, v1::Profile& profile);

// `rank` is a rank of the init.
collectives::HostPlace PlaceOnHost(const proto::ClusterTable& table, uint32_t rank);
std::optional<collectives::FabricTraits> FabricTraitsOf(const proto::ClusterTable& table);

}  // namespace muster::client
