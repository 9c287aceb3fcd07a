// Explains the places at which the waiting in a job ends.
#pragma once

#include <map>

#include "daemon/observer/core/audit.h"
#include "daemon/observer/core/wait_graph.h"

namespace muster::observer {

struct Stall {
  // Calls that differ, and cycles. The first of them may lie back before the stall.
  Findings mismatches;
  // The ranks that are awaited, by what keeps them.
  Ranks stragglers;
  Ranks ended;
  Ranks silent;
  Ranks unobserved;
  Ranks missing;
  // What is wrong if nothing else is: calls that all have entered, and that do not complete.
  std::optional<v1::Finding> transport;
  bool lacks_unknown_members = false;
};

Stall ExplainStall(const Scene& scene, const WaitGraph& graph, const Audit& audit);

// A finding about ranks that are awaited, which says who waits for them, where, and for how long.
v1::Finding BlameAwaited(const Scene& scene, const WaitGraph& graph, proto::Cause cause,
                         const Ranks& suspects, absl::string_view confidence,
                         absl::string_view what_they_do, absl::string_view advice = "");

}  // namespace muster::observer
