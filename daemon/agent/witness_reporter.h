// Makes a report on a job from those of its processes that a node's daemon knows. It only reads.
#pragma once

#include <string>
#include <vector>

#include "daemon/agent/checked_in_process.h"
#include "proto/store.pb.h"

namespace muster::agent {

// Made for one moment, and used at once.
class WitnessReporter {
 public:
  using Process = CheckedInProcess;
  using Group = std::vector<const Process*>;

  WitnessReporter(const std::string& host, const Calendar& calendar, const IsStopped& is_stopped)
      : host_(host), calendar_(calendar), is_stopped_(is_stopped) {}

  // Processes that left before `horizon` belong to an earlier run.
  [[nodiscard]] v1::Record Describe(const Group& job, Instant horizon, Instant now) const;
  // For a wrapper that has told how its rank ended.
  [[nodiscard]] v1::Record DescribeFailure(const Process& wrapper) const;

 private:
  // A report with the job's name, times and program, and nothing of its state.
  [[nodiscard]] v1::Record Header(const Process& lead, Instant from, Instant to) const;
  // Adds what the root last told the job's ranks.
  void AddBulletin(const Group& job, double unix_seconds, v1::Report& report) const;
  [[nodiscard]] v1::Ending EndingOf(const Process& process) const;

  const std::string& host_;
  const Calendar& calendar_;
  const IsStopped& is_stopped_;
};

}  // namespace muster::agent
