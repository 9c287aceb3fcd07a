// The cluster table: where every rank is, and how to reach it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace muster::v1 {
class Profile;
}  // namespace muster::v1

namespace muster::proto {

struct ClusterTable {
  struct Host {
    std::string name;
    std::string address;   // 4 or 16 bytes.
    int32_t domain = 0;    // From 0 without gaps; hosts with the same one share memory.
    uint32_t cores = 0;    // That the ranks of the domain may use together; 0 if unknown.
    std::string topology;  // The switches above the host, from the top; empty if unknown.
    friend bool operator==(const Host&, const Host&) = default;
  };

  struct Fabric {
    uint64_t bytes_per_second = 0;   // Of the slowest host; 0 if a host cannot tell.
    std::vector<int8_t> numa_nodes;  // By rank; -1 for a rank that is not bound to a NIC's node.
    friend bool operator==(const Fabric&, const Fabric&) = default;
  };

  uint64_t rendezvous_id = 0;
  bool efa = false;
  uint32_t edition = 0;  // See collectives::EngineOptions.
  std::vector<Host> hosts;
  std::vector<uint32_t> host_of;  // By rank, as are the ports.
  std::vector<uint16_t> ports;
  std::optional<Fabric> fabric;  // Only if every rank has described its fabric.

  uint32_t size() const { return static_cast<uint32_t>(ports.size()); }
  const Host& host(uint32_t rank) const { return hosts[host_of[rank]]; }
  friend bool operator==(const ClusterTable&, const ClusterTable&) = default;
};

// Takes in what a rank says of its fabric. Call it for every rank, in order, from rank 0.
void AddFabric(ClusterTable& table, uint32_t rank, const v1::Profile& profile);

// The bytes are an encoded v1::Table.
std::string EncodeTable(const ClusterTable& table);
absl::StatusOr<ClusterTable> DecodeTable(absl::string_view bytes);

// The memory domain of each of these ranks. The domains are numbered anew, from 0 without gaps.
std::vector<int32_t> DomainsOf(const ClusterTable& table, const std::vector<uint32_t>& ranks);
// The same, numbered so that the domains under any one switch have consecutive numbers. Apart from
// that, domains keep the order of their first ranks.
std::vector<int32_t> DomainsInNetworkOrder(const ClusterTable& table,
                                           const std::vector<uint32_t>& ranks);

}  // namespace muster::proto
