// Prepares a collective once, so that repeating it costs a look-up.
#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <optional>

#include "collectives/algorithms/choice.h"
#include "collectives/algorithms/cost_model.h"
#include "collectives/algorithms/schedule.h"
#include "collectives/call.h"
#include "collectives/links/link_table.h"
#include "collectives/options.h"
#include "collectives/planning/plan.h"
#include "collectives/topology/ring_graph.h"
#include "collectives/tuner/tuner.h"

namespace muster::collectives {

class Planner {
 public:
  // The references outlive the planner.
  Planner(const EngineOptions& options, const RingGraph& graph, std::optional<Algorithm> fixed,
          std::unique_ptr<Tuner> tuner, LinkTable& links);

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
  void Stagger(Plan& plan, bool deep) const;
  void Cut(Plan& plan) const;
  Queue QueueOf(const Step& step) const;
  std::shared_ptr<const BoundSchedule> Bind(const ScheduleKey& wanted);

  const EngineOptions& options_;
  const RingGraph& graph_;
  const FabricTraits* const fabric_;  // Null unless calls are planned for a fabric.
  const CostModel model_;
  const std::optional<Algorithm> fixed_;
  const std::unique_ptr<Tuner> tuner_;  // Null without a plugin.
  LinkTable& links_;
  std::map<Key, Plan> plans_;
  std::map<ScheduleKey, std::shared_ptr<const BoundSchedule>> schedules_;
  size_t steps_ = 0;  // In all the schedules and lists.
  const std::pair<const Key, Plan>* last_ = nullptr;
};

}  // namespace muster::collectives
