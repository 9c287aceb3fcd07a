// Prepares a collective once, so that repeating it costs a look-up.
#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "collectives/call.h"
#include "collectives/choice.h"
#include "collectives/cost_model.h"
#include "collectives/options.h"
#include "collectives/ports.h"
#include "collectives/reducer.h"
#include "collectives/ring_graph.h"
#include "collectives/schedule.h"
#include "collectives/tuner/tuner.h"

namespace muster::collectives {

// A schedule bound to its ports, with the sends apart from the other steps.
struct Route {
  struct BoundStep : Step {
    Port* port;
  };
  struct Queue {
    std::vector<BoundStep> steps;
    std::vector<uint32_t> starts;  // Of each round's steps, and then their end.
  };

  Shape shape;
  int first_round = 0;
  int rounds = 0;  // From the first to the last in which this rank has a step.
  Queue sends;
  Queue others;
};

struct Plan {
  Choice choice;
  Reducer reducer;
  std::vector<std::shared_ptr<const Route>> routes;  // Segments take turns.
  // In elements: of a segment, or of its part in one block; and of a chunk.
  size_t segment = 0;
  size_t chunk = 0;
  int64_t segments = 0;
  // A segment starts `stride` rounds after the one before, so `depth` are under way at once.
  int stride = 1;
  int depth = 1;
  size_t scratch_bytes = 0;  // For each of those.
  bool streamed = false;     // The output is too large to stay in the caches.
};

class Planner {
 public:
  // The references outlive the planner.
  Planner(const EngineOptions& options, const RingGraph& graph, std::optional<Algorithm> fixed,
          std::unique_ptr<Tuner> tuner, Ports& ports);

  // For a barrier, or a collective with elements. Asks for its links. Valid until the next call.
  const Plan& PlanFor(const Signature& signature, bool in_place) {
    if (last_ == nullptr || last_->first.signature != signature ||
        last_->first.in_place != in_place) {
      Find({signature, in_place});
    }
    return last_->second;
  }

 private:
  struct Key {
    Signature signature;
    bool in_place;

    bool operator<(const Key& other) const;
  };

  void Find(const Key& key);
  Choice Choose(const Signature& signature);
  Plan MakePlan(const Key& key);
  void Cut(const Signature& signature, Plan& plan) const;
  std::shared_ptr<const Route> RouteFor(const Request& request);

  const EngineOptions& options_;
  const RingGraph& graph_;
  const CostModel model_;
  const std::optional<Algorithm> fixed_;
  const std::unique_ptr<Tuner> tuner_;  // Null without a plugin.
  Ports& ports_;
  std::map<Key, Plan> plans_;
  std::map<Request, std::shared_ptr<const Route>> routes_;
  size_t steps_ = 0;  // In all the routes.
  const std::pair<const Key, Plan>* last_ = nullptr;
};

}  // namespace muster::collectives
