// Turns a scene into findings: for a job that runs, and for one that has lost a rank.
#pragma once

#include <string>
#include <vector>

#include "daemon/observer/core/audit.h"

namespace muster::observer {

struct Diagnosis {
  bool stuck = false;
  Duration longest_wait{};
  Findings findings;
  Ranks waiting;
  std::vector<std::string> not_checked;
  bool awaits_votes = false;  // The audit has a premature mismatch that `findings` leaves out.
  // The ranks at which the waiting ends although they run, whether a finding names them or not.
  proto::RankSet awaited;
  // The waiting ends at a rank that has ended a while ago, so the job cannot go on.
  bool hopeless = false;
  std::vector<uint64_t> calls_made;  // By rank, if the job is stuck.
};

// Some rank has failed, as opposed to having finished.
bool HasFailedRank(const Scene& scene);

// `before` is the last diagnosis. `missing_are_absent` says that a rank which no observer has named
// has not come; otherwise it may only be out of sight.
Diagnosis Diagnose(const Scene& scene, const Audit& audit, const Diagnosis& before,
                   bool missing_are_absent, Instant now);

// Adds the premature mismatches, which Diagnose leaves out, for a job that will make no more calls.
void CloseVotes(const Audit& audit, Diagnosis& diagnosis);

// The findings of a job that HasFailedRank or is hopeless, with the first cause first.
Findings ExplainFailure(const Scene& scene, const Audit& audit, const Diagnosis& before);

}  // namespace muster::observer
