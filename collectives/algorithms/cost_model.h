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
  // The graph outlives the model. `cores` counts only where all ranks are on one host. `fabric` is
  // null where the network between hosts is not a fabric.
  CostModel(const RingGraph& graph, TransportKind within_host, int cores,
            const FabricTraits* fabric = nullptr, uint32_t edition = kEdition);

  // The size of the call's larger buffer.
  double Bytes(const Signature& signature) const;

  // In microseconds; infinite for an algorithm that is not offered.
  double Cost(Kind kind, double bytes, Algorithm algorithm, Protocol protocol) const;

  // Keeps to `fixed` where that is offered for the kind.
  Choice Cheapest(const Signature& signature, std::optional<Algorithm> fixed) const;

 private:
  bool Offers(Kind kind, Algorithm algorithm) const;

  const RingGraph& graph_;
  TransportKind within_host_;
  int cores_;
  double network_byte_;  // Microseconds for a byte to leave or enter a host.
  bool on_fabric_;
  uint32_t edition_;
};

}  // namespace muster::collectives
