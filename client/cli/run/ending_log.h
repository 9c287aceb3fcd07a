// What `muster run` sees of how its ranks end, in the form of a report.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "client/cli/run/process.h"
#include "config/settings.h"
#include "proto/process/oom_watch.h"
#include "proto/wire.pb.h"

namespace muster::cli {

v1::Identity IdentityOf(const config::Settings& settings);

class EndingLog {
 public:
  EndingLog(const config::Settings& settings, const std::vector<std::string>& command);

  // The ranks that still run have been told to end. Only the first call counts.
  void OnCancel(int signal, std::string sender);
  bool cancelled() const { return cancel_.has_value(); }
  // Notes a failure, or any ending after a cancel, and returns it. `tail` is the end of the
  // standard error.
  std::optional<v1::Ending> OnEnd(int rank, pid_t pid, const Ending& ending,
                                  absl::string_view tail);

  const v1::Program& program() const { return program_; }
  const v1::Report& report() const { return report_; }
  // Stores the report in the user's folder, if some rank has failed. An error is only a warning.
  void Store() const;

 private:
  const v1::Program program_;
  process::OomWatch oom_;
  v1::Report report_;
  std::optional<v1::Ending> cancel_;
};

// "pid 12 (slurmstepd)", or "the terminal".
std::string SenderOf(const signalfd_siginfo& signal);

}  // namespace muster::cli
