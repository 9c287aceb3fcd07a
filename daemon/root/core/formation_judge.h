// Decides whether a job that is still forming has to fail, and with which findings. Every function
// that returns findings returns none if the job may go on waiting.
#pragma once

#include <map>

#include "daemon/root/core/formation.h"

namespace muster::root {

class FormationJudge {
 public:
  FormationJudge(const JobConfig& config, const diagnosis::Roster& roster,
                 const Formation& formation)
      : config_(config), roster_(roster), formation_(formation) {}

  // A rank has given up its init, and gives `finding` as the reason.
  diagnosis::Findings OnTrouble(const v1::Finding& finding) const;
  // The root has used up its `allowed` descriptors.
  diagnosis::Findings OnExhausted(uint64_t allowed, Instant now);
  // While the root turns callers away for lack of descriptors, the missing ranks may be among them.
  // The shortage then replaces what `report` says of those ranks.
  v1::Report AllowForShortage(v1::Report report, Instant now) const;

  // These two take a fresh diagnosis.
  diagnosis::Findings BeforeDeadline(const v1::Report& report, Instant now);
  diagnosis::Findings AtDeadline(const v1::Report& report) const;

 private:
  // Notes the links that a diagnosis finds down, and returns for how long the oldest has been so.
  Duration TimeDownLinks(const v1::Finding& finding, Instant now);

  const JobConfig& config_;
  const diagnosis::Roster& roster_;
  const Formation& formation_;

  v1::Finding shortage_;
  Instant shortage_until_ = Instant::min();
  // By rank: since when every diagnosis has found one of that rank's links down.
  std::map<uint32_t, Instant> down_since_;
};

}  // namespace muster::root
