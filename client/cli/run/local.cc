// `muster run -n N`: a whole job on this host, with its root in this process.

#include <fcntl.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <map>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "client/cli/run/check_in.h"
#include "client/cli/run/output.h"
#include "client/cli/run/process.h"
#include "client/cli/run/run.h"
#include "config/observing.h"
#include "daemon/root/embedded.h"
#include "proto/archive/record.h"
#include "proto/history/accounts.h"
#include "proto/net/one_shot_query.h"
#include "proto/report/finding.h"
#include "proto/report/rank_set.h"
#include "proto/report/render.h"
#include "proto/report/text.h"

namespace muster::cli {
namespace {

using std::chrono::seconds;

constexpr seconds kTimeToReport{3};       // From a rank's failure to SIGTERM for the rest.
constexpr seconds kTimeToEnd{3};          // From that SIGTERM to SIGKILL.
constexpr seconds kTimeToCheckpoint{30};  // From the user's signal to SIGKILL.

void Say(absl::string_view line) {
  std::fputs(absl::StrCat("muster run: ", proto::Printable(line), "\n").c_str(), stderr);
}

// What all ranks of the job share.
struct LocalJob {
  int size;
  config::Variables environment;
  config::Settings settings;
  std::string loopback;
  std::chrono::system_clock::time_point started = std::chrono::system_clock::now();
};

void SetRank(config::Variables& environment, int rank) {
  for (const char* name : {"MUSTER_RANK", "RANK", "LOCAL_RANK"}) {
    environment[name] = absl::StrCat(rank);
  }
  environment["MUSTER_WRAPPER"] =
      config::LocalRunMarker(absl::StrCat(rank), environment["MUSTER_WORLD_SIZE"]);
}

absl::StatusOr<LocalJob> DescribeJob(int size) {
  config::Variables environment = config::ReadEnvironment();
  for (const char* name : {"MUSTER_WORLD_SIZE", "WORLD_SIZE", "LOCAL_WORLD_SIZE"}) {
    environment[name] = absl::StrCat(size);
  }
  SetRank(environment, 0);
  environment["MUSTER_ROOT"] = "musterd://127.0.0.1";  // Until the root has its port.
  environment.try_emplace("PYTHONUNBUFFERED", "1");
  environment.try_emplace("MUSTER_OBSERVE", "1");
  if (environment["MUSTER_JOB"].empty()) environment["MUSTER_JOB"] = absl::StrCat("run-", getpid());

  absl::StatusOr<config::Settings> settings = config::LoadSettings({}, environment);
  if (!settings.ok()) return settings.status();
  if (settings->token.empty()) {
    settings->token = environment["MUSTER_TOKEN"] = absl::BytesToHexString(net::RandomBytes(16));
  }
  const bool ipv6 = settings->interface.family == config::Family::kIpv6;
  return LocalJob{size, std::move(environment), *std::move(settings), ipv6 ? "::1" : "127.0.0.1"};
}

// The report that the job's observer has stored, and has already printed, if the job failed there.
std::optional<v1::Report> ObservedFailure(const LocalJob& job) {
  const auto scan = archive::ReadRecords(config::UserFolder(job.environment));
  if (!scan.ok()) return std::nullopt;
  for (const v1::Record& record : scan->records) {
    if (std::chrono::milliseconds(record.unix_ms()) < job.started.time_since_epoch()) break;
    const v1::Report& report = record.report();
    if (report.job() == job.settings.job && report.source() == proto::source::kObserver &&
        report.state() == proto::state::kFailed)
      return report;
  }
  return std::nullopt;
}

absl::StatusOr<root::EmbeddedRoot> StartRoot(const LocalJob& job) {
  return root::EmbeddedRoot::Start({
      .host = job.loopback,
      .ip = job.loopback,
      .ports = job.settings.ports,
      .credentials = net::Credentials(job.settings.token),
      .log =
          [job](config::LogLevel level, const std::string& line) {
            // The root takes the ranks that the observer has ended for the cause.
            if (level == config::LogLevel::kError && ObservedFailure(job)) return;
            if (level <= job.settings.log_level) Say(line);
          },
      .daemon_sockets = job.settings.daemon_sockets,
  });
}

// The ranks' pipes and connections take up to four descriptors each. Returns the limit that was.
rlimit RaiseOpenFiles() {
  rlimit original{};
  getrlimit(RLIMIT_NOFILE, &original);
  const rlimit raised{original.rlim_max, original.rlim_max};
  setrlimit(RLIMIT_NOFILE, &raised);
  return original;
}

std::string PrefixOf(int rank) { return absl::StrCat("[", rank, "] "); }

struct Failure {
  int rank;
  Ending ending;
};

// Starts the ranks, and sees them to their end.
class Supervisor {
 public:
  Supervisor(const LocalJob& job, const root::EmbeddedRoot& root, pid_t group,
             PrefixedOutput& output, EndingLog& log)
      : job_(job), root_(root), group_(group), output_(output), log_(log) {}

  // Returns the ranks that failed before they were ended for another's failure, earliest first.
  std::vector<Failure> Run(SpawnOptions options) {
    options.signal_mask = signals_.original_mask();
    options.group = group_;
    for (int rank = 0; rank < job_.size && failures_.empty(); ++rank) {
      if (const absl::Status started = Start(rank, options); !started.ok()) {
        failures_.push_back({rank, Ending::FromSpawnError(started)});
        SignalAll(SIGKILL);
        ending_survivors_ = true;
      }
    }
    output_.Start();
    while (!running_.empty()) {
      AwaitSignal();
      while (const auto signal = signals_.Next()) OnSignal(*signal);
      if (deadline_ && net::Clock::now() >= *deadline_) Escalate();
    }
    return failures_;
  }

 private:
  absl::Status Start(int rank, SpawnOptions& options) {
    const absl::StatusOr<net::ForkClosedFd> out = output_.AddPipe(PrefixOf(rank), STDOUT_FILENO);
    const absl::StatusOr<net::ForkClosedFd> err = output_.AddPipe(PrefixOf(rank), STDERR_FILENO);
    if (!out.ok() || !err.ok()) return out.ok() ? err.status() : out.status();
    // Ranks are in the background, where reading a terminal would stop them.
    const bool reads = rank == 0 && isatty(STDIN_FILENO) == 0;
    options.stdio = {reads ? -1 : nothing_.get(), out->get(), err->get()};
    SetRank(options.environment, rank);
    const absl::StatusOr<pid_t> pid = Spawn(options);
    if (!pid.ok()) return pid.status();
    running_[*pid] = rank;
    check_ins_.Started(rank, *pid);
    TellRunning(rank, *pid, /*stopped=*/false);
    return absl::OkStatus();
  }

  // Lets the root say what a rank that is late for init is doing, where there is no daemon to ask.
  void TellRunning(int rank, pid_t pid, bool stopped) const {
    root::Launch launch{static_cast<uint32_t>(job_.size), job_.settings.host_id};
    launch.process.set_rank(rank);
    launch.process.set_pid(pid);
    launch.process.set_state(v1::Sighting::WRAPPED);
    launch.process.set_stopped(stopped);
    root_.TellLaunch(launch);
  }

  void AwaitSignal() const {
    int timeout = -1;
    if (deadline_) {
      const auto left =
          std::chrono::ceil<std::chrono::milliseconds>(*deadline_ - net::Clock::now());
      timeout = std::max(0, static_cast<int>(left.count()));
    }
    pollfd signals{.fd = signals_.fd(), .events = POLLIN};
    poll(&signals, 1, timeout);
  }

  void OnSignal(const signalfd_siginfo& info) {
    const int signal = static_cast<int>(info.ssi_signo);
    if (signal == SIGCHLD) {
      int status = 0;
      for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG | WUNTRACED | WCONTINUED)) > 0;) {
        if (WIFEXITED(status) || WIFSIGNALED(status)) {
          OnExit(pid, status);
        } else if (running_.contains(pid)) {
          TellRunning(running_.at(pid), pid, WIFSTOPPED(status));
        }
      }
      return;
    }
    if (Signals::AsksToEnd(signal)) log_.OnCancel(signal, SenderOf(info));
    SignalAll(signal == SIGINT && next_signal_ == SIGKILL ? SIGKILL : signal);
    if (signal == SIGTSTP) raise(SIGSTOP);
    if (Signals::AsksToEnd(signal) && next_signal_ != SIGKILL) Plan(SIGKILL, kTimeToCheckpoint);
  }

  void OnExit(pid_t pid, int status) {
    const auto found = running_.extract(pid);
    if (found.empty()) return;
    const Ending ending = Ending::FromWaitStatus(status);
    const std::string tail = ending.code == 0 || log_.cancelled()
                                 ? ""
                                 : output_.Tail(PrefixOf(found.mapped()), STDERR_FILENO);
    check_ins_.Ended(found.mapped(), ending, log_.OnEnd(found.mapped(), pid, ending, tail));
    if (ending_survivors_) return;
    v1::Exit exit;
    *exit.mutable_identity() = IdentityOf(job_.settings);
    exit.set_rank(found.mapped());
    exit.set_world_size(job_.size);
    exit.set_host(job_.settings.host_id);
    exit.set_pid(pid);
    exit.set_how(ending.how);
    exit.set_success(ending.code == 0);
    root_.TellExit(exit);
    if (ending.code == 0) return;
    failures_.push_back({found.mapped(), ending});
    if (next_signal_ == 0) Plan(SIGTERM, kTimeToReport);
  }

  void Plan(int signal, net::Clock::duration delay) {
    next_signal_ = signal;
    deadline_ = net::Clock::now() + delay;
  }

  void Escalate() {
    if (next_signal_ == SIGTERM) ending_survivors_ = true;
    log_.OnCancel(next_signal_, "muster run");
    SignalAll(next_signal_);
    Plan(SIGKILL, kTimeToEnd);
  }

  void SignalAll(int signal) const {
    Send(signal);
    if (Signals::AsksToEnd(signal)) Send(SIGCONT);  // A stopped rank could not act on it.
  }

  void Send(int signal) const {
    // SIGKILL would end the group's leader, which must stay for the group's id to remain ours.
    if (signal != SIGKILL) kill(-group_, signal);
    for (const auto& [pid, rank] : running_) {
      if (signal == SIGKILL || getpgid(pid) != group_) kill(pid, signal);
    }
  }

  const LocalJob& job_;
  const root::EmbeddedRoot& root_;
  const pid_t group_;
  PrefixedOutput& output_;
  EndingLog& log_;
  const Signals signals_{/*job_control=*/true};
  const net::ForkClosedFd nothing_{open("/dev/null", O_RDONLY | O_CLOEXEC)};
  CheckIns check_ins_{job_.settings, log_.program()};
  std::map<pid_t, int> running_;
  std::vector<Failure> failures_;
  bool ending_survivors_ = false;
  int next_signal_ = 0;  // Sent at the deadline.
  std::optional<net::Clock::time_point> deadline_;
};

// The root's report, if the job got as far as the root and failed there.
std::optional<v1::Report> FailureReport(const LocalJob& job, uint16_t port, const EndingLog& log) {
  v1::Frame frame;
  frame.mutable_query()->set_kind(v1::Query::REPORT);
  const absl::StatusOr<v1::Answer> answer =
      net::Ask({job.loopback, port}, net::Credentials(job.settings.token), frame, seconds(2));
  if (!answer.ok() || answer->reports().empty()) return std::nullopt;
  const v1::Report& report = answer->reports(0);
  if (report.joined() == 0 || report.findings().empty()) return std::nullopt;
  v1::Record run = history::AccountOf(report);
  history::Absorb(history::AccountOf(log.report()), run);
  return run.report();
}

// The rank that ends first may be one that only noticed, so a suspect of the root's comes first.
int Conclude(const std::vector<Failure>& failures, const std::optional<v1::Report>& report) {
  auto chosen = failures.end();
  if (report) {
    if (const auto suspects = proto::RankSet::Parse(report->findings(0).ranks()); suspects.ok()) {
      chosen = std::ranges::find_if(
          failures, [&](const Failure& failure) { return suspects->contains(failure.rank); });
    }
  }
  if (chosen == failures.end()) chosen = failures.begin();
  Say(absl::StrCat("rank ", chosen->rank, " ", chosen->ending.how));
  return chosen->ending.code;
}

}  // namespace

int RunLocalJob(const std::vector<std::string>& command, int size) {
  absl::StatusOr<LocalJob> job = DescribeJob(size);
  if (!job.ok()) return Fail(job.status());
  const rlimit open_files = RaiseOpenFiles();
  // This is free only before there are threads.
  net::ReserveDescriptors(4 * size_t{static_cast<unsigned>(size)} + 32);

  std::optional<PrefixedOutput> output(std::in_place);
  std::optional<ProcessGroup> group(std::in_place);
  if (group->id() < 0) return Fail(absl::UnavailableError("cannot fork: " + net::ErrorText(errno)));
  const absl::StatusOr<root::EmbeddedRoot> root = StartRoot(*job);
  if (!root.ok()) return Fail(root.status());
  job->settings.root = {job->loopback, {root->port()}, /*hosted=*/true};
  job->environment["MUSTER_ROOT"] = config::ToString(*job->settings.root);

  EndingLog log(job->settings, command);
  const std::vector<Failure> failures =
      Supervisor(*job, *root, group->id(), *output, log)
          .Run({.command = command, .environment = job->environment, .open_files = open_files});
  group.reset();
  output.reset();
  log.Store();
  if (failures.empty()) return kExitOk;
  if (const auto observed = ObservedFailure(*job)) return Conclude(failures, observed);
  const std::optional<v1::Report> report = FailureReport(*job, root->port(), log);
  if (report) std::fputs(proto::RenderText(*report).c_str(), stderr);
  return Conclude(failures, report);
}

}  // namespace muster::cli
