// A job's hosts and rings, derived from the cluster table just as its ranks derive them.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "collectives/topology/ring_graph.h"
#include "proto/wire.pb.h"
#include "proto/wire/cluster_table.h"

namespace muster::cli {

struct Topology {
  proto::ClusterTable table;
  collectives::RingGraph graph;
};

// From the answer to a TABLE query.
absl::StatusOr<Topology> ReadTopology(const v1::Answer& answer);

std::string TopologyText(const Topology& topology);
std::string TopologyJson(const Topology& topology);
std::string TopologyDot(const Topology& topology);

}  // namespace muster::cli
