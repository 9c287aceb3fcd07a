#include "client/runtime/fabric_facts.h"

#include <vector>

#include "collectives/transport/ofi/efa_sysfs.h"

namespace muster::client {

void DescribeFabric(const config::Settings& settings, v1::Profile& profile) {
  // A provider that is not EFA's makes the devices irrelevant.
  std::vector<collectives::EfaDevice> devices;
  if (settings.provider.empty() || settings.provider == "efa") {
    devices = collectives::ListEfaDevices();
  }
  profile.set_efa(!devices.empty());
  if (devices.empty() && settings.transport != "ofi") return;
  uint64_t rate = 0;
  for (const collectives::EfaDevice& device : devices) rate += device.bytes_per_second;
  profile.mutable_fabric()->set_bytes_per_second(rate);
  profile.mutable_fabric()->set_numa_node(collectives::NumaNodeAmong(devices));
}

collectives::HostPlace PlaceOnHost(const proto::ClusterTable& table, uint32_t rank) {
  const proto::ClusterTable::Host& host = table.host(rank);
  collectives::HostPlace place{.host = host.name, .numa_nodes = {}};
  for (uint32_t other = 0; other < table.size(); ++other) {
    if (table.host(other).domain != host.domain) continue;
    if (other == rank) place.self = static_cast<int>(place.numa_nodes.size());
    place.numa_nodes.push_back(table.fabric.has_value() ? table.fabric->numa_nodes[other]
                                                        : collectives::kNoNumaNode);
  }
  return place;
}

std::optional<collectives::FabricTraits> FabricTraitsOf(const proto::ClusterTable& table) {
  if (!table.fabric.has_value()) return std::nullopt;
  return collectives::FabricTraits{.host_bytes_per_second = table.fabric->bytes_per_second};
}

}  // namespace muster::client
