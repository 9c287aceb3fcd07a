#include "proto/wire/cluster_table.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <map>

#include "config/limits.h"
#include "proto/wire.pb.h"

namespace muster::proto {
namespace {

constexpr size_t kMaxEscapedNameBytes = 4 * config::kMaxNameBytes;

absl::Status Malformed() { return absl::DataLossError("the cluster table is malformed"); }

bool DecodeHosts(const v1::Table& wire, ClusterTable& table) {
  const int count = wire.name_shared_size();
  if (wire.name_suffix_size() != count || wire.address_size() != count ||
      wire.domain_back_size() != count) {
    return false;
  }
  std::string name;
  int32_t domains = 0;
  table.hosts.reserve(count);
  for (int i = 0; i < count; ++i) {
    const uint32_t back = wire.domain_back(i);
    const std::string& address = wire.address(i);
    if (wire.name_shared(i) > name.size() || back > static_cast<uint32_t>(i) ||
        (address.size() != 4 && address.size() != 16)) {
      return false;
    }
    name.resize(wire.name_shared(i));
    name += wire.name_suffix(i);
    if (name.size() > kMaxEscapedNameBytes) return false;
    table.hosts.push_back({name, address, back == 0 ? domains++ : table.hosts[i - back].domain});
  }
  return true;
}

bool DecodeCores(const v1::Table& wire, ClusterTable& table) {
  if (wire.cores().empty()) return true;
  for (ClusterTable::Host& host : table.hosts) {
    const int index = wire.cores_size() == 1 ? 0 : host.domain;
    if (index >= wire.cores_size()) return false;
    host.cores = wire.cores(index);
  }
  return true;
}

void EncodeTopology(const ClusterTable& table, v1::Table& wire) {
  if (std::ranges::all_of(table.hosts, &std::string::empty, &ClusterTable::Host::topology)) return;
  std::map<absl::string_view, uint32_t> indices;
  for (const ClusterTable::Host& host : table.hosts) {
    const auto [entry, added] = indices.try_emplace(host.topology, indices.size());
    if (added) wire.add_topologies(host.topology);
    wire.add_topology_of(entry->second);
  }
}

bool DecodeTopology(const v1::Table& wire, ClusterTable& table) {
  if (wire.topology_of().empty()) return true;
  if (wire.topology_of_size() != std::ssize(table.hosts)) return false;
  for (int i = 0; i < wire.topology_of_size(); ++i) {
    const auto index = static_cast<int>(wire.topology_of(i));
    if (index < 0 || index >= wire.topologies_size() ||
        wire.topologies(index).size() > kMaxEscapedNameBytes) {
      return false;
    }
    table.hosts[i].topology = wire.topologies(index);
  }
  return true;
}

void EncodeFabric(const ClusterTable::Fabric& fabric, v1::FabricTable& wire) {
  const std::vector<int8_t>& nodes = fabric.numa_nodes;
  wire.set_bytes_per_second(fabric.bytes_per_second);
  if (std::ranges::adjacent_find(nodes, std::not_equal_to()) != nodes.end()) {
    wire.set_numa_nodes(nodes.data(), nodes.size());
  } else if (!nodes.empty()) {
    wire.set_numa_node(nodes.front());
  }
}

bool DecodeFabric(const v1::FabricTable& wire, ClusterTable& table) {
  table.fabric = {wire.bytes_per_second(), {wire.numa_nodes().begin(), wire.numa_nodes().end()}};
  std::vector<int8_t>& nodes = table.fabric->numa_nodes;
  if (nodes.empty()) nodes.assign(table.size(), static_cast<int8_t>(wire.numa_node()));
  return nodes.size() == table.size();
}

}  // namespace

void AddFabric(ClusterTable& table, uint32_t rank, const v1::Profile& profile) {
  if (rank == 0) table.fabric = {.bytes_per_second = UINT64_MAX};
  if (!profile.has_fabric()) table.fabric.reset();
  if (!table.fabric.has_value()) return;
  ClusterTable::Fabric& fabric = *table.fabric;
  fabric.bytes_per_second = std::min(fabric.bytes_per_second, profile.fabric().bytes_per_second());
  fabric.numa_nodes.push_back(static_cast<int8_t>(profile.fabric().numa_node()));
}

std::string EncodeTable(const ClusterTable& table) {
  v1::Table wire;
  wire.set_world_size(table.size());
  wire.set_session(table.rendezvous_id);
  wire.set_efa(table.efa);
  wire.set_edition(table.edition);
  EncodeTopology(table, wire);
  absl::string_view before;
  std::vector<size_t> first_of_domain;
  for (size_t i = 0; i < table.hosts.size(); ++i) {
    const ClusterTable::Host& host = table.hosts[i];
    const auto shared = std::ranges::mismatch(host.name, before).in1 - host.name.begin();
    wire.add_name_shared(shared);
    wire.add_name_suffix(host.name.substr(shared));
    wire.add_address(host.address);
    if (static_cast<size_t>(host.domain) == first_of_domain.size()) {
      first_of_domain.push_back(i);
      wire.add_cores(host.cores);
    }
    wire.add_domain_back(i - first_of_domain[host.domain]);
    before = host.name;
  }
  if (!table.hosts.empty() &&
      std::ranges::count(wire.cores(), wire.cores(0)) == wire.cores_size()) {
    wire.mutable_cores()->Truncate(wire.cores(0) == 0 ? 0 : 1);
  }
  uint32_t record = 0;
  for (uint32_t rank = 0, end = 0; rank < table.size(); rank = end) {
    while (end < table.size() && table.host_of[end] == table.host_of[rank]) ++end;
    wire.add_run_record(static_cast<int32_t>(table.host_of[rank] - record));
    wire.add_run_length(end - rank);
    record = table.host_of[rank];
  }
  wire.set_ports(table.ports.data(), table.ports.size() * sizeof(uint16_t));
  if (table.fabric.has_value()) EncodeFabric(*table.fabric, *wire.mutable_fabric());
  return wire.SerializeAsString();
}

absl::StatusOr<ClusterTable> DecodeTable(absl::string_view bytes) {
  v1::Table wire;
  ClusterTable table;
  if (!wire.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) return Malformed();
  const size_t size = wire.world_size();
  if (size == 0 || wire.ports().size() != size * sizeof(uint16_t) ||
      wire.run_record_size() != wire.run_length_size() || !DecodeHosts(wire, table)) {
    return Malformed();
  }
  table.rendezvous_id = wire.session();
  table.efa = wire.efa();
  table.edition = wire.edition();
  table.ports.resize(size);
  std::memcpy(table.ports.data(), wire.ports().data(), wire.ports().size());
  table.host_of.reserve(size);
  uint32_t record = 0;
  for (int run = 0; run < wire.run_record_size(); ++run) {
    record += wire.run_record(run);
    if (record >= table.hosts.size() || wire.run_length(run) > size - table.host_of.size()) {
      return Malformed();
    }
    table.host_of.insert(table.host_of.end(), wire.run_length(run), record);
  }
  if (table.host_of.size() != size || !DecodeCores(wire, table) || !DecodeTopology(wire, table)) {
    return Malformed();
  }
  if (wire.has_fabric() && !DecodeFabric(wire.fabric(), table)) return Malformed();
  return table;
}

std::vector<int32_t> DomainsOf(const ClusterTable& table, const std::vector<uint32_t>& ranks) {
  std::vector<int32_t> renumbered(table.hosts.size(), -1);
  std::vector<int32_t> domains;
  domains.reserve(ranks.size());
  int32_t count = 0;
  for (const uint32_t rank : ranks) {
    int32_t& domain = renumbered[table.host(rank).domain];
    if (domain < 0) domain = count++;
    domains.push_back(domain);
  }
  return domains;
}

std::vector<int32_t> DomainsInNetworkOrder(const ClusterTable& table,
                                           const std::vector<uint32_t>& ranks) {
  std::vector<int32_t> domains = DomainsOf(table, ranks);
  // A domain sorts by the first domain under each of its switches, from the top, and then by
  // itself.
  std::map<absl::string_view, int32_t> first_under;
  std::vector<std::vector<int32_t>> keys;
  for (size_t i = 0; i < ranks.size(); ++i) {
    if (domains[i] != std::ssize(keys)) continue;
    const absl::string_view path = table.host(ranks[i]).topology;
    std::vector<int32_t>& key = keys.emplace_back();
    for (size_t end = 1; end <= path.size(); ++end) {
      if (end < path.size() && path[end] != '.') continue;
      key.push_back(first_under.try_emplace(path.substr(0, end), domains[i]).first->second);
    }
    key.push_back(domains[i]);
  }
  std::ranges::sort(keys);
  std::vector<int32_t> renumbered(keys.size());
  for (int32_t number = 0; const auto& key : keys) renumbered[key.back()] = number++;
  for (int32_t& domain : domains) domain = renumbered[domain];
  return domains;
}

}  // namespace muster::proto
