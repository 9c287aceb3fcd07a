// Finds the roots of a Slurm job's steps. A root's host and ports follow from its step, which the
// batch script's own variables do not tell.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "config/settings.h"

namespace muster::cli {

struct SlurmStep {
  std::string id;
  config::RootAddress root;
};

// Asks `squeue` for the running steps of the job that this process is in, and returns them newest
// first. Empty unless `job` is that job's id, and where `squeue` does not answer within `timeout`.
std::vector<SlurmStep> RunningSlurmSteps(const std::string& job, std::chrono::milliseconds timeout);

}  // namespace muster::cli
