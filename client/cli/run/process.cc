#include "client/cli/run/process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <thread>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "proto/report/ending.h"

#if defined(__SANITIZE_THREAD__)
// ThreadSanitizer would make it a fork, whose child loses the pipes and cannot report an error.
extern "C" [[gnu::returns_twice]] pid_t __vfork();
#define vfork __vfork
#endif

namespace muster::cli {
namespace {

constexpr int kCannotExecute = 126;
constexpr int kNotFound = 127;

std::vector<char*> Pointers(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const std::string& text : strings) pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

// Runs in the parent's memory, so it only makes system calls. Returns on failure.
[[gnu::no_sanitize_thread]] void Execute(const SpawnOptions& options, pid_t parent,
                                         char* const* argv, char* const* envp) {
  if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent) return;
  if (options.group != 0 && setpgid(0, options.group) != 0) return;
  for (int fd = 0; fd < 3; ++fd) {
    if (options.stdio[fd] >= 0 && dup2(options.stdio[fd], fd) < 0) return;
  }
  if (options.open_files && setrlimit(RLIMIT_NOFILE, &*options.open_files) != 0) return;
  sigprocmask(SIG_SETMASK, &options.signal_mask, nullptr);
  execvpe(argv[0], argv, envp);
}

// posix_spawn cannot ask for a signal at the parent's death, and fork would copy our page tables.
[[gnu::noinline]] pid_t ForkAndExecute(const SpawnOptions& options, char* const* argv,
                                       char* const* envp, volatile int& error) {
  const pid_t parent = getpid();
  const pid_t child = vfork();
  if (child == 0) {
    Execute(options, parent, argv, envp);
    error = errno;
    _exit(kNotFound);
  }
  if (child < 0) error = errno;
  return child;
}

std::set<pid_t> Children() {
  std::set<pid_t> children;
  siginfo_t any{};
  if (waitid(P_ALL, 0, &any, WEXITED | WNOHANG | WNOWAIT) != 0) return children;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc", ignored)) {
    pid_t pid = 0;
    if (absl::SimpleAtoi(entry.path().filename().string(), &pid) &&
        waitid(P_PID, pid, &any, WEXITED | WNOHANG | WNOWAIT) == 0) {
      children.insert(pid);
    }
  }
  return children;
}

[[noreturn]] void LeadGroup(int lifeline) {
  prctl(PR_SET_NAME, "muster-guard");
  char byte = 0;
  if (setpgid(0, 0) == 0 && read(lifeline, &byte, 1) == 0) kill(0, SIGKILL);
  _exit(1);
}

std::vector<std::string> Assignments(const config::Variables& environment) {
  std::vector<std::string> variables;
  for (const auto& [name, value] : environment) variables.push_back(absl::StrCat(name, "=", value));
  return variables;
}

absl::Status CannotStart(const std::string& program, int error) {
  const std::string message = absl::StrCat(program, ": ", net::ErrorText(error));
  return error == ENOENT ? absl::NotFoundError(message) : absl::UnavailableError(message);
}

void AwaitObservers() {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(3);
  for (const pid_t child : Children()) {
    std::string name;
    std::ifstream(absl::StrCat("/proc/", child, "/comm")) >> name;
    while (name == "muster-observer" && waitpid(child, nullptr, WNOHANG) == 0 &&
           std::chrono::steady_clock::now() < deadline) {
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
  }
}

}  // namespace

Ending Ending::FromWaitStatus(int status) {
  return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status),
          proto::DescribeWaitStatus(status), WIFSIGNALED(status) ? WTERMSIG(status) : 0};
}

Ending Ending::FromSpawnError(const absl::Status& error) {
  return {absl::IsNotFound(error) ? kNotFound : kCannotExecute,
          absl::StrCat("could not be started: ", error.message())};
}

Signals::Signals(bool job_control) {
  std::signal(SIGCHLD, SIG_DFL);  // Ignoring it would discard the children's statuses.
  std::vector<int> wanted = {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
  if (job_control) wanted.insert(wanted.end(), {SIGTSTP, SIGCONT});
  sigset_t taken;
  sigemptyset(&taken);
  for (const int signal : wanted) {
    struct sigaction action{};
    sigaction(signal, nullptr, &action);
    if (action.sa_handler != SIG_IGN) sigaddset(&taken, signal);  // As nohup leaves SIGHUP.
  }
  pthread_sigmask(SIG_BLOCK, &taken, &original_mask_);
  fd_ = net::ForkClosedFd(signalfd(-1, &taken, SFD_CLOEXEC | SFD_NONBLOCK));
}

Signals::~Signals() {
  while (Next()) {
  }
  pthread_sigmask(SIG_SETMASK, &original_mask_, nullptr);
}

std::optional<signalfd_siginfo> Signals::Next() const {
  signalfd_siginfo info{};
  if (read(fd(), &info, sizeof info) != sizeof info) return std::nullopt;
  return info;
}

bool Signals::AsksToEnd(int signal) {
  return signal == SIGHUP || signal == SIGINT || signal == SIGQUIT || signal == SIGTERM;
}

absl::Status Become(const std::vector<std::string>& command, const config::Variables& environment) {
  const std::vector<std::string> variables = Assignments(environment);
  execvpe(command[0].c_str(), Pointers(command).data(), Pointers(variables).data());
  return CannotStart(command[0], errno);
}

absl::StatusOr<pid_t> Spawn(const SpawnOptions& options) {
  const std::vector<std::string> variables = Assignments(options.environment);
  volatile int error = 0;
  const pid_t child =
      ForkAndExecute(options, Pointers(options.command).data(), Pointers(variables).data(), error);
  if (error == 0) return child;
  if (child > 0) waitpid(child, nullptr, 0);
  return CannotStart(options.command[0], error);
}

ProcessGroup::ProcessGroup() : inherited_(Children()) {
  int ends[2];
  if (prctl(PR_SET_CHILD_SUBREAPER, 1) != 0 || pipe2(ends, O_CLOEXEC) != 0) return;
  lifeline_ = net::ForkClosedFd(ends[1]);  // Which a forked child loses.
  // The leader is born with signals blocked, since one may reach the group before the leader runs.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  leader_ = fork();
  if (leader_ == 0) LeadGroup(ends[0]);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  close(ends[0]);
  if (leader_ > 0) setpgid(leader_, leader_);
}

ProcessGroup::~ProcessGroup() {
  if (leader_ < 0) return;
  kill(-leader_, SIGKILL);
  waitpid(leader_, nullptr, 0);
  AwaitObservers();
  // Each round's orphans become our children, for the next.
  for (bool again = true; again;) {
    again = false;
    for (const pid_t child : Children()) {
      if (inherited_.contains(child) || kill(child, SIGKILL) != 0) continue;
      waitpid(child, nullptr, 0);
      again = true;
    }
  }
}

}  // namespace muster::cli
