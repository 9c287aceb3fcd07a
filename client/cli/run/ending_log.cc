#include "client/cli/run/ending_log.h"

#include <fstream>

#include "absl/strings/str_cat.h"
#include "client/cli/command.h"
#include "client/cli/run/last_words.h"
#include "config/observing.h"
#include "config/text.h"
#include "muster/muster.h"
#include "proto/archive/user_folder.h"
#include "proto/history/chronicle.h"
#include "proto/history/first_cause.h"
#include "proto/process/program.h"
#include "proto/report/finding.h"
#include "proto/report/text.h"
#include "proto/wire/timeouts.h"

namespace muster::cli {

v1::Identity IdentityOf(const config::Settings& settings) {
  v1::Identity identity;
  identity.set_job(settings.job.empty() ? config::ToString(*settings.root)
                                        : proto::Printable(settings.job));
  identity.set_step(settings.step);
  identity.set_attempt(settings.attempt);
  return identity;
}

EndingLog::EndingLog(const config::Settings& settings, const std::vector<std::string>& command)
    : program_(process::DescribeProgram(command, MUSTER_VERSION)) {
  const v1::Identity identity = IdentityOf(settings);
  report_.set_job(identity.job());
  report_.set_step(identity.step());
  report_.set_attempt(identity.attempt());
  report_.set_root(config::ToString(*settings.root));
  report_.set_world_size(*settings.world_size);
  report_.set_state(proto::state::kFailed);
  report_.set_source(proto::source::kWitness);
  report_.set_started_unix_seconds(UnixNow());
  report_.set_run(history::RunName(report_.started_unix_seconds()));
  report_.add_hosts(proto::Printable(settings.host_id));
  report_.add_not_checked("what the ranks were doing: only `muster run` has reported");
  history::SetProgram(program_, report_);
}

void EndingLog::OnCancel(int signal, std::string sender) {
  if (cancel_) return;
  cancel_.emplace().set_cancel_signal(signal);
  cancel_->set_cancelled_by(std::move(sender));
  cancel_->set_unix_seconds(UnixNow());
}

std::optional<v1::Ending> EndingLog::OnEnd(int rank, pid_t pid, const Ending& ending,
                                           absl::string_view tail) {
  if (ending.code == 0 && !cancel_) return std::nullopt;
  v1::Ending seen = cancel_.value_or(v1::Ending());
  if (!cancel_) seen.set_unix_seconds(UnixNow());
  seen.set_rank(rank);
  seen.set_host(report_.hosts(0));
  seen.set_pid(pid);
  seen.set_how(proto::Printable(ending.how));
  seen.set_signal(ending.signal);
  if (const std::optional<bool> killed = oom_.Killed()) seen.set_out_of_memory(*killed);
  for (std::string& line : LastLines(tail)) seen.add_stderr_lines(std::move(line));
  // Python exits with 1 after an uncaught exception. Otherwise a traceback is one that was caught.
  if (ending.code == 1 && !cancel_) seen.set_exception(LastException(tail));
  history::AddEnding(seen, *report_.mutable_endings());
  report_.set_elapsed_seconds(UnixNow() - report_.started_unix_seconds());
  history::PutFirstCauseFirst(report_);
  return seen;
}

void EndingLog::Store() const {
  if (report_.endings().empty()) return;
  const archive::FolderWriter folder(config::UserFolder(config::ReadEnvironment()));
  folder.WriteIfEarly(report_, report_.endings(0).rank());
  // Every wrapper of a job would say the same about a cancel.
  if (const absl::Status stored = folder.Wait(timeouts::kReportWrite); !stored.ok() && !cancel_) {
    Fail(config::Annotate("the report was not stored", stored));
  }
}

std::string SenderOf(const signalfd_siginfo& signal) {
  if (signal.ssi_code == SI_KERNEL) return "the terminal";
  if (signal.ssi_pid == 0) return "";  // The sender is outside this process's namespace.
  std::string name;
  std::getline(std::ifstream(absl::StrCat("/proc/", signal.ssi_pid, "/comm")), name);
  return proto::Printable(
      absl::StrCat("pid ", signal.ssi_pid, name.empty() ? "" : " (" + name + ")"));
}

}  // namespace muster::cli
