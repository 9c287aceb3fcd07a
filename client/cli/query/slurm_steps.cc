#include "client/cli/query/slurm_steps.h"

#include <algorithm>
#include <cstdio>
#include <memory>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "config/text.h"

namespace muster::cli {
namespace {

constexpr size_t kMaxOutputBytes = size_t{1} << 20;

// Lines of "JOB.STEP NODES".
std::string RunSqueue(int64_t job, std::chrono::milliseconds timeout) {
  const std::string command =
      absl::StrCat("timeout ", std::chrono::duration<double>(timeout).count(),
                   " squeue -h -s -o '%i %N' -j ", job, " 2>/dev/null");
  // NOLINTNEXTLINE(cert-env33-c): only numbers go into the command.
  const std::unique_ptr<FILE, int (*)(FILE*)> pipe(popen(command.c_str(), "re"), pclose);
  std::string output(kMaxOutputBytes, '\0');
  output.resize(pipe ? std::fread(output.data(), 1, output.size(), pipe.get()) : 0);
  return output;
}

}  // namespace

std::vector<SlurmStep> RunningSlurmSteps(const std::string& job,
                                         std::chrono::milliseconds timeout) {
  const auto number = config::ParseInteger(job, 1, UINT32_MAX);
  if (!number.ok() || config::ReadEnvironment()["SLURM_JOB_ID"] != job) return {};
  std::vector<SlurmStep> steps;
  for (const absl::string_view line : absl::StrSplit(RunSqueue(*number, timeout), '\n')) {
    const std::pair<std::string, std::string> fields = absl::StrSplit(line, ' ');
    // The settings that a task of this step would get. A step such as "batch" has no tasks.
    const absl::StatusOr<config::Settings> settings = config::LoadSettings(
        {}, {{"SLURM_PROCID", "0"},
             {"SLURM_JOB_ID", job},
             {"SLURM_STEP_ID", fields.first.substr(fields.first.find('.') + 1)},
             {"SLURM_STEP_NODELIST", fields.second}});
    if (settings.ok() && settings->root && !settings->step.empty()) {
      steps.push_back({settings->step, *settings->root});
    }
  }
  std::ranges::reverse(steps);
  return steps;
}

}  // namespace muster::cli
