// `muster run` without -n: the witness of one rank, for the time before that rank calls init.

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <thread>

#include "absl/strings/str_cat.h"
#include "client/cli/run/check_in.h"
#include "client/cli/run/process.h"
#include "client/cli/run/run.h"
#include "client/cli/run/stderr_tap.h"
#include "client/cli/run/torchrun.h"
#include "daemon/root/embedded.h"
#include "muster/muster.h"
#include "proto/net/one_shot_query.h"
#include "proto/report/text.h"

namespace muster::cli {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;

// How long a wrapper stays to spread the news. It holds up its launcher meanwhile, so not for long.
constexpr seconds kLingerAfterFailure{5};
constexpr seconds kLingerAfterSuccess{2};

// The socket to which the child's libmuster sends a byte, once the root has heard of the child or
// cannot be reached. The wrapper then need not tell the root that the child has ended.
class InitNotice {
 public:
  absl::Status Bind() {
    const net::Endpoint endpoint = *net::Endpoint::Unix(name_);
    if (socket_ && bind(socket_.get(), endpoint.address(), endpoint.length()) == 0) return {};
    return absl::UnavailableError("cannot make the wrapper's socket: " + net::ErrorText(errno));
  }

  const std::string& name() const { return name_; }

  bool Arrived() const {
    char byte = 0;
    return recv(socket_.get(), &byte, 1, MSG_DONTWAIT) >= 0;
  }

 private:
  std::string name_ = absl::StrCat("@muster-wrapper-", absl::Hex(net::RandomId()));
  net::ForkClosedFd socket_{socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0)};
};

struct Outcome {
  pid_t pid = 0;
  Ending ending;
  bool asked_to_end = false;
};

// Whether the child has ended already, and not by `signal`. It stays to be reaped.
bool HasFailedByItself(pid_t child, int signal) {
  siginfo_t info{};
  waitid(P_PID, child, &info, WEXITED | WNOHANG | WNOWAIT);
  return info.si_pid == child && (info.si_code == CLD_EXITED || info.si_status != signal);
}

// The child shares our process group, terminal and output, as if we were not there.
Outcome RunChild(net::Loop& loop, const config::Settings& settings, SpawnOptions options,
                 StderrTap& tap, EndingLog& log) {
  const Signals signals(/*job_control=*/false);
  options.signal_mask = signals.original_mask();
  const absl::StatusOr<pid_t> child = Spawn(options);
  if (!child.ok()) {
    const Ending ending = Ending::FromSpawnError(child.status());
    log.OnEnd(*settings.rank, 0, ending, "");
    return {.ending = ending};
  }

  Outcome outcome{.pid = *child};
  CheckIn daemon(loop, settings, log.program(), *settings.rank, *child);
  net::Watch watch(loop, signals.fd());
  net::Callback on_signals = [&] {
    while (const std::optional<signalfd_siginfo> info = signals.Next()) {
      const int signal = static_cast<int>(info->ssi_signo);
      outcome.asked_to_end |= Signals::AsksToEnd(signal);
      if (Signals::AsksToEnd(signal) && !HasFailedByItself(*child, signal)) {
        log.OnCancel(signal, SenderOf(*info));
      }
      // A terminal's keys have reached the whole group already.
      const bool from_keys = info->ssi_code == SI_KERNEL && signal != SIGHUP;
      if (signal != SIGCHLD && !from_keys) kill(*child, signal);
    }
    int status = 0;
    if (waitpid(*child, &status, WNOHANG) != *child) return watch.OnReadable(on_signals);
    outcome.ending = Ending::FromWaitStatus(status);
    daemon.Finish(outcome.ending, log.OnEnd(*settings.rank, *child, outcome.ending, tap.Tail()),
                  [&loop] { loop.Stop(); });
  };
  watch.OnReadable(on_signals);
  loop.Run();
  return outcome;
}

// The root may start after our rank has ended, so this keeps trying until the deadline.
void TellRoot(const config::Settings& settings, const v1::Exit& exit,
              net::Clock::time_point deadline) {
  v1::Frame frame;
  *frame.mutable_exit() = exit;
  const net::Credentials credentials(settings.token);
  while (true) {
    for (const uint16_t port : settings.root->ports) {
      const absl::StatusOr<v1::Answer> answer =
          net::Ask({settings.root->host, port}, credentials, frame, seconds(1));
      if (answer.ok() && answer->error() == v1::Answer::NONE) return;
      if (!answer.ok() && net::Clock::now() > deadline + seconds(1)) return;
    }
    if (net::Clock::now() >= deadline) return;
    std::this_thread::sleep_for(milliseconds(100));
  }
}

// Stands in for the rank that was to start the root, so that the others learn of its end.
void HostRoot(const config::Settings& settings, const v1::Exit& exit,
              net::Clock::time_point deadline) {
  const absl::StatusOr<root::EmbeddedRoot> root = root::EmbeddedRoot::Start({
      .host = settings.root->host,
      .ip = config::RootListenAddress(settings, settings.root->host),
      .ports = settings.root->ports,
      .credentials = net::Credentials(settings.token),
      .job = exit.identity().job(),
      .log = [](config::LogLevel, const std::string&) {},
      .daemon_sockets = settings.daemon_sockets,
  });
  if (!root.ok()) {
    Fail(absl::UnavailableError("cannot tell the other ranks: " +
                                std::string(root.status().message())));
    return;
  }
  root->TellExit(exit);
  std::this_thread::sleep_until(deadline);
}

void AnnounceExit(const config::Settings& settings, const Outcome& outcome, seconds linger) {
  v1::Exit exit;
  *exit.mutable_identity() = IdentityOf(settings);
  exit.set_rank(*settings.rank);
  exit.set_world_size(*settings.world_size);
  exit.set_host(settings.host_id);
  exit.set_pid(outcome.pid);
  exit.set_how(proto::Printable(outcome.ending.how));
  exit.set_success(outcome.ending.code == 0);
  exit.set_before_joining(true);
  const net::Clock::time_point deadline = net::Clock::now() + linger;
  if (!settings.starts_root) {
    TellRoot(settings, exit, deadline);
  } else if (linger > seconds(0)) {
    HostRoot(settings, exit, deadline);
  }
}

// A command that is no rank may start ranks of its own, as torchrun does. It needs only the
// environment, so it takes this process's place.
int BecomeLauncher(const std::vector<std::string>& command, const config::Variables& environment) {
  const absl::Status error = Become(command, environment);
  return Fail(error, Ending::FromSpawnError(error).code);
}

absl::Status RollCall() {
  muster_options options = MUSTER_OPTIONS_INIT;
  options.name = "roll-call";
  muster_comm* comm = nullptr;
  if (muster_comm_init_env(&options, &comm) != MUSTER_OK ||
      muster_comm_destroy(comm) != MUSTER_OK) {
    return absl::UnavailableError(absl::StrCat("the roll call failed: ", muster_last_error()));
  }
  root::EmbeddedRoot::StopAll();  // The command may want the root's port for an init of its own.
  return absl::OkStatus();
}

}  // namespace

int RunWrapped(const std::vector<std::string>& command, bool roll_call) {
  config::Variables environment = config::ReadEnvironment();
  const absl::StatusOr<config::Settings> settings = config::LoadSettings({}, environment);
  if (!settings.ok()) return Fail(settings.status());
  environment.try_emplace("MUSTER_OBSERVE", "1");
  const std::optional<TorchrunNode> node = ReadTorchrun(command, environment);
  const std::optional<client::Attachment> announced =
      node ? AnnounceNode(*node, environment) : std::nullopt;
  if (!settings->rank && !roll_call) return BecomeLauncher(command, environment);
  if (const absl::Status known = config::RequireIdentity(*settings); !known.ok()) {
    const bool launcher_omits =
        !settings->launcher.empty() && !(settings->root && settings->world_size);
    if (roll_call || !launcher_omits) return Fail(known);
    // The command may have a rendezvous of its own, and so need none of Muster's.
    if (!node && settings->rank == 0) {
      std::fprintf(stderr,
                   "muster run: warning: a rank that ends before init is not reported; %s\n",
                   proto::Printable(known.message()).c_str());
    }
    return BecomeLauncher(command, environment);
  }
  if (const absl::Status present = roll_call ? RollCall() : absl::OkStatus(); !present.ok()) {
    return Fail(present);
  }

  StderrTap tap;
  InitNotice init;
  if (const absl::Status bound = init.Bind(); !bound.ok()) return Fail(bound);
  const absl::StatusOr<std::unique_ptr<net::Loop>> loop = net::Loop::Create();
  if (!loop.ok()) return Fail(loop.status());
  environment["MUSTER_WRAPPER"] = init.name();
  EndingLog log(*settings, command);
  const Outcome outcome = RunChild(
      **loop, *settings,
      {.command = command, .environment = environment, .stdio = {-1, -1, tap.input()}}, tap, log);

  const bool failed = outcome.ending.code != 0;
  if (failed) {
    const std::string how = proto::Printable(outcome.ending.how);
    std::fprintf(stderr, "muster run: rank %d %s\n", *settings->rank, how.c_str());
  }
  log.Store();
  // After a roll call the command need not use Muster at all, and then nobody waits for it.
  if (!init.Arrived() && *settings->world_size > 1 && (failed || !roll_call)) {
    const seconds linger = failed ? kLingerAfterFailure : kLingerAfterSuccess;
    AnnounceExit(*settings, outcome, outcome.asked_to_end || roll_call ? seconds(0) : linger);
  }
  return outcome.ending.code;
}

}  // namespace muster::cli
