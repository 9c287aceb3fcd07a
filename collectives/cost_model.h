// Estimates how long a collective takes, from what all ranks know alike: never from a measurement
// or from this rank's hardware.
#pragma once

#include <cstdint>
#include <optional>

#include "collectives/call.h"
#include "collectives/choice.h"
#include "collectives/options.h"
#include "collectives/ring_graph.h"

namespace muster::collectives {

// As in MUSTER_ALGO.
const char* NameOf(Algorithm algorithm);
const char* NameOf(Protocol protocol);

class CostModel {
 public:
  // The graph outlives the model.
  CostModel(const RingGraph& graph, TransportKind within_host)
      : graph_(graph), within_host_(within_host) {}

  // The size of the call's larger buffer.
  double Bytes(const Signature& signature) const;

  // In microseconds; infinite for an algorithm that is not offered.
  double Cost(Kind kind, double bytes, Algorithm algorithm, Protocol protocol) const;

  // Keeps to `fixed` where that is offered for the kind.
  Choice Cheapest(const Signature& signature, std::optional<Algorithm> fixed) const;

 private:
  const RingGraph& graph_;
  TransportKind within_host_;
};

}  // namespace muster::collectives
