#include "client/cli/query/topology.h"

#include <algorithm>
#include <numeric>
#include <span>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "client/cli/command.h"
#include "proto/net/socket.h"
#include "proto/report/rank_set.h"

namespace muster::cli {
namespace {

using collectives::Rank;

// The ranks that share memory.
struct Host {
  std::string name;
  std::string address;
  std::string topology;
  proto::RankSet ranks;
};

std::vector<Host> HostsOf(const Topology& topology) {
  std::vector<Host> hosts;
  for (int index = 0; index < topology.graph.hosts(); ++index) {
    const std::span<const Rank> ranks = topology.graph.ranks_on(index);
    const proto::ClusterTable::Host& record = topology.table.host(static_cast<uint32_t>(ranks[0]));
    const std::optional<net::Endpoint> endpoint = net::Endpoint::FromBytes(record.address, 0);
    hosts.push_back({.name = record.name,
                     .address = endpoint ? endpoint->ip() : "",
                     .topology = record.topology,
                     .ranks = proto::RankSet::Of({ranks.begin(), ranks.end()})});
  }
  return hosts;
}

// "2-3 > 0-1 > 5 > 4", where a range is ranks that follow each other.
std::string RingText(std::span<const Rank> order) {
  std::vector<std::string> runs;
  for (size_t first = 0, last = 0; first < order.size(); first = ++last) {
    while (last + 1 < order.size() && order[last + 1] == order[last] + 1) ++last;
    runs.push_back(first == last ? absl::StrCat(order[first])
                                 : absl::StrCat(order[first], "-", order[last]));
  }
  return absl::StrJoin(runs, " > ");
}

}  // namespace

absl::StatusOr<Topology> ReadTopology(const v1::Answer& answer) {
  absl::StatusOr<proto::ClusterTable> table = proto::DecodeTable(answer.table());
  if (!table.ok()) return table.status();
  std::vector<uint32_t> ranks(table->size());
  std::iota(ranks.begin(), ranks.end(), 0);
  const std::vector<int32_t> host_of = proto::DomainsInNetworkOrder(*table, ranks);
  std::vector<Rank> order;
  for (const absl::string_view rank : absl::StrSplit(answer.ring_order(), ',', absl::SkipEmpty())) {
    if (!absl::SimpleAtoi(rank, &order.emplace_back())) {
      return absl::InvalidArgumentError("the job's ring order is not a list of ranks");
    }
  }
  absl::StatusOr<collectives::RingGraph> graph = collectives::RingGraph::Build(host_of, order);
  if (!graph.ok()) return graph.status();
  return Topology{.table = *std::move(table), .graph = *std::move(graph)};
}

std::string TopologyText(const Topology& topology) {
  std::vector<std::vector<std::string>> hosts = {{"HOST", "ADDRESS", "RANKS"}};
  const std::vector<Host> all = HostsOf(topology);
  const bool placed = !std::ranges::all_of(all, &std::string::empty, &Host::topology);
  if (placed) hosts[0].emplace_back("TOPOLOGY");
  for (const Host& host : all) {
    hosts.push_back({host.name, host.address, host.ranks.ToString()});
    if (placed) hosts.back().push_back(host.topology.empty() ? "-" : host.topology);
  }
  std::vector<std::vector<std::string>> rings = {{"CHANNEL", "RING"}};
  for (int channel = 0; channel < topology.graph.channels(); ++channel) {
    rings.push_back({absl::StrCat(channel), RingText(topology.graph.ring(channel).order())});
  }
  return absl::StrCat(FormatTable(hosts), "\n", FormatTable(rings));
}

std::string TopologyJson(const Topology& topology) {
  std::vector<std::string> hosts;
  for (const Host& host : HostsOf(topology)) {
    JsonObject json;
    json.Text("host", host.name).Text("address", host.address).Text("ranks", host.ranks.ToString());
    hosts.push_back(json.Text("topology", host.topology).str());
  }
  std::vector<std::string> rings(static_cast<size_t>(topology.graph.channels()));
  for (int channel = 0; std::string & ring : rings) {
    ring = absl::StrCat("[", absl::StrJoin(topology.graph.ring(channel++).order(), ","), "]");
  }
  JsonObject json;
  json.Integer("world_size", topology.graph.size()).Bool("efa", topology.table.efa);
  return json.Array("hosts", hosts).Array("rings", rings).str() + "\n";
}

std::string TopologyDot(const Topology& topology) {
  std::string dot = "digraph muster {\n  node [shape=circle];\n  edge [colorscheme=dark28];\n";
  // Graphviz quotes as JSON does.
  for (int index = 0; const Host& host : HostsOf(topology)) {
    absl::StrAppendFormat(&dot, "  subgraph cluster_%d { label=%s; %s; }\n", index++,
                          JsonString(host.name), absl::StrJoin(host.ranks.ToVector(), "; "));
  }
  constexpr int kColours = 8;
  for (int channel = 0; channel < topology.graph.channels(); ++channel) {
    const std::span<const Rank> order = topology.graph.ring(channel).order();
    absl::StrAppendFormat(&dot, "  %s -> %d [color=%d, tooltip=\"channel %d\"];\n",
                          absl::StrJoin(order, " -> "), order[0], (channel % kColours) + 1,
                          channel);
  }
  return dot + "}\n";
}

}  // namespace muster::cli
