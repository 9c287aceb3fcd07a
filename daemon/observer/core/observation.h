// One run of an observed job, at the root observer. It decides when to inspect the job, keeps the
// first failure, and answers queries. It ends the job only if a query or the user's timeout says
// so.
#pragma once

#include <optional>

#include "daemon/observer/core/inspection.h"
#include "daemon/observer/core/reports.h"
#include "proto/history/chronicle.h"

namespace muster::observer {

class Observation {
 public:
  // `run` counts from 0, for each time that the job has been launched again.
  Observation(const Standing& standing, uint32_t run, Instant now, Effects& effects);
  Observation(const Observation&) = delete;
  Observation& operator=(const Observation&) = delete;

  // Events. Call Advance after each, and every kTick.
  void Admit(ObserverId observer, const v1::ObserverFrame::Join::Process& process, Instant now);
  void OnFrame(ObserverId observer, v1::ObserverFrame frame, Instant now);
  void OnClosed(ObserverId observer) { observers_.Drop(observer); }
  // The observer now stands in for that root.
  void OnTakeover(const v1::LostRoot& lost, Instant now);
  // The query is answered after the next inspection. It is REPORT, RANKS, STACKS or ABORT.
  void Ask(QueryId id, const v1::Query& query) { next_queries_.emplace_back(id, query); }
  void Advance(Instant now);
  // Ends the run with what is known, because a new one has begun.
  void Abandon(Instant now);

  // As of the last inspection.
  v1::Report Summary(Instant now) const;
  const Scene& scene() const { return scene_; }
  // The process that holds the rank lives, as far as the root can tell.
  bool IsAlive(uint32_t rank, Instant now) const;
  // False for a job that has no groups but Muster's own, on which Muster's own root reports.
  bool sees_calls() const { return !scene_.groups().empty(); }
  bool ended() const { return ended_ != kNever; }

 private:
  enum class Step : uint8_t { kIdle, kInspecting, kTakingStacks };
  using Queries = std::vector<std::pair<QueryId, v1::Query>>;

  bool formed() const;
  bool Wants(v1::Query::Kind kind) const;
  bool TimedOut() const;
  void Judge(Instant now);
  // Lowers the confidence of `silent` if this observer may be the one that is cut off: as the root,
  // by diagnosis::BeyondAPartition; as a deputy, if it sees no more than half of the ranks.
  void DoubtSilence(Findings& findings) const;
  Ranks WhoseStacks();
  void Conclude(Instant now);
  void ConsiderEnding(Instant now);
  void End(Instant now);
  void Abort(v1::Finding aborted);
  // The report without the run's history.
  v1::Report Present(Instant now) const;
  void Record(Instant now);
  void Announce(Instant now);
  void Notify(std::string text, Instant now);
  v1::Picture Picture() const;
  void Answer(Instant now);

  const Standing& standing_;
  const uint32_t run_;
  const Instant started_;
  Effects& effects_;
  Scene scene_;
  Observers observers_;
  Inspection inspection_{scene_, observers_};

  Step step_ = Step::kIdle;
  Instant began_;  // The inspection that is under way, or was last.
  Instant next_inspection_;
  Queries queries_;  // Those that the current inspection will answer.
  Queries next_queries_;

  history::Chronicle chronicle_{standing_.calendar, proto::source::kObserver, started_};
  std::optional<v1::Picture> trouble_;  // How things stood in the stall, or else at the failure.
  Diagnosis diagnosis_;
  std::string stacks_of_;     // The suspects whose stacks the inspection has.
  bool took_stacks_ = false;  // In the latest inspection.
  // Until `settles_at_`, further news of the ranks may change `failure_`.
  Findings failure_;
  Instant settles_at_ = kNever;
  bool settled_ = false;
  bool aborted_ = false;
  std::string announced_;     // The first cause of the last report that was printed.
  Instant ends_at_ = kNever;  // Set while no rank is alive.
  Instant ended_ = kNever;
};

}  // namespace muster::observer
