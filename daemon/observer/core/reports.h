// The answers of an observer, made from a scene.
#pragma once

#include "daemon/observer/core/diagnosis.h"
#include "daemon/observer/core/effects.h"

namespace muster::observer {

// What the observer's own process knows of the job.
struct Standing {
  // Of the local process that hosts the root, or else of the first.
  v1::Arrival arrival;
  // Why an observer that is not the root cannot reach the root.
  std::string root_trouble;
  Calendar calendar;
  uint64_t observer = 0;  // As in a Join.
  std::string deputy_at;  // While this observer stands in for a lost root: where it listens.

  // This observer inspects the job unasked, and speaks for it.
  bool presides() const { return arrival.hosts_root() || !deputy_at.empty(); }
  // Every rank that has come has been able to report here.
  bool sees_all() const { return arrival.hosts_root() && !arrival.partial(); }
};

// A report with the job's name and size, and nothing of its state.
v1::Report NameReport(const Standing& standing);
// Says that the observer sees only its own host, if so. In a job that is joining, that is the
// finding.
void NoteMissingRoot(const Standing& standing, v1::Report& report);

// One page of `muster ranks`.
void AddRows(const Scene& scene, Instant started, uint32_t first_rank, v1::Answer& answer);
// Every rank's state, call and stack, with like ranks grouped.
void AddStacks(const Scene& scene, const std::vector<v1::Stack>& stacks, v1::Answer& answer);
// `stacks` are those that were taken, which may be none.
v1::Picture Draw(const Scene& scene, Instant started, const std::vector<v1::Stack>& stacks);

}  // namespace muster::observer
