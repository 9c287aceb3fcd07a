// Estimates how long a collective takes, from what all ranks know alike, and never from a
// measurement.
#pragma once

#include <cstdint>
#include <optional>

#include "collectives/algorithms/choice.h"
#include "collectives/call.h"
#include "collectives/options.h"
#include "collectives/topology/ring_graph.h"

namespace muster::collectives {

// As in MUSTER_ALGO.
const char* NameOf(Algorithm algorithm);
const char* NameOf(Protocol protocol);

class CostModel {
 public:
  // The graph outlives the model. This host's cores count only where all ranks are on it.
  CostModel(const RingGraph& graph, TransportKind within_host, int cores)
      : graph_(graph), within_host_(within_host), cores_(cores) {}

  // The size of the call's larger buffer.
  double Bytes(const Signature& signature) const;

  // In microseconds; infinite for an algorithm that is not offered.
  double Cost(Kind kind, double bytes, Algorithm algorithm, Protocol protocol) const;

  // Keeps to `fixed` where that is offered for the kind.
  Choice Cheapest(const Signature& signature, std::optional<Algorithm> fixed) const;

 private:
  const RingGraph& graph_;
  TransportKind within_host_;
  int cores_;
};

}  // namespace muster::collectives
