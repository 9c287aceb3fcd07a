// The root observer as a state machine: events and the time go in, effects come out. It keeps the
// runs of one job apart, since a launcher may start the ranks again while observers live on.
#pragma once

#include <map>
#include <memory>
#include <set>

#include "daemon/observer/core/node_roll.h"
#include "daemon/observer/core/observation.h"

namespace muster::observer {

inline constexpr ObserverId kLostRoot = UINT64_MAX;

class Root {
 public:
  // `standing` must outlive the Root, and may change meanwhile.
  Root(const Standing& standing, Instant now);
  Root(const Root&) = delete;
  Root& operator=(const Root&) = delete;

  // Events. Call Advance after each, and every kTick. An ObserverId is never 0.
  void OnFrame(ObserverId observer, v1::ObserverFrame frame, Instant now);
  void OnClosed(ObserverId observer);
  // Only a `trusted` asker may see what is confidential, or end the job.
  void Ask(QueryId id, const v1::Query& query, bool trusted, Instant now);
  Effects Advance(Instant now);
  // The observer now stands in for the root that has sent `succession`. That root's ranks get the
  // id kLostRoot, and so fall silent unless OnClosed is called for that id.
  void TakeOver(const v1::ObserverFrame::Succession& succession, Instant now);

  bool Admitted(ObserverId observer) const { return joins_.contains(observer); }
  // No rank is left to observe.
  bool ended() const { return !observation_ || observation_->ended(); }

 private:
  using Join = v1::ObserverFrame::Join;

  void OnJoin(ObserverId observer, Join join, Instant now);
  bool BeginsNewRun(const Join::Process& process, Instant now) const;
  void BeginNewRun(Instant now);
  void Admit(ObserverId observer, const Join& join, Instant now);
  // Tells the observers who is to take over, if that has changed or some have not been told.
  void AnnounceHeirs(Instant now);

  const Standing& standing_;
  Effects effects_;
  std::set<QueryId> untrusted_;  // Among the queries that are not answered yet.
  std::map<ObserverId, Join> joins_;
  NodeRoll nodes_;
  std::unique_ptr<Observation> observation_;  // Null for a job of nodes.
  uint32_t run_ = 0;
  Instant announce_at_ = kNever;
  std::vector<ObserverId> heirs_;
  std::set<ObserverId> untold_;  // Of heirs_.
  std::set<uint64_t> retired_;   // The incarnations of the run before.
};

}  // namespace muster::observer
