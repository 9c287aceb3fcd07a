// The child processes of `muster run`, and the signals that are meant for them.
#pragma once

#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/types.h>

#include <array>
#include <csignal>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "config/settings.h"
#include "proto/net/socket.h"

namespace muster::cli {

// How a process ended.
struct Ending {
  int code = 0;     // As a shell has it: the exit status, or 128 plus the signal.
  std::string how;  // "exited with status 3", "was killed by SIGKILL".
  int signal = 0;   // The one that killed the process, or 0.

  static Ending FromWaitStatus(int status);
  // The ending of a command that Spawn could not start.
  static Ending FromSpawnError(const absl::Status& error);
};

// While it lives, SIGCHLD and the signals that a launcher passes on come through a descriptor.
// Create it before any thread that does not block them.
class Signals {
 public:
  // `job_control` takes SIGTSTP and SIGCONT too.
  explicit Signals(bool job_control);
  Signals(const Signals&) = delete;
  Signals& operator=(const Signals&) = delete;
  ~Signals();

  int fd() const { return fd_.get(); }
  const sigset_t& original_mask() const { return original_mask_; }
  // Does not block.
  std::optional<signalfd_siginfo> Next() const;

  static bool AsksToEnd(int signal);

 private:
  sigset_t original_mask_{};
  net::ForkClosedFd fd_;
};

struct SpawnOptions {
  std::vector<std::string> command;
  config::Variables environment;
  sigset_t signal_mask{};
  std::array<int, 3> stdio = {-1, -1, -1};  // -1 inherits.
  pid_t group = 0;                          // 0 stays in the caller's.
  std::optional<rlimit> open_files;
};

// The child is killed if the calling thread ends. NotFound where there is no such command.
absl::StatusOr<pid_t> Spawn(const SpawnOptions& options);

// Replaces this process by the command. Returns only an error, as Spawn does.
absl::Status Become(const std::vector<std::string>& command, const config::Variables& environment);

// A process group that cannot outlive this process, even after SIGKILL: its leader does nothing
// but wait for our end. The destructor also ends descendants that have left the group, once
// an observer among them has had time to store its report.
class ProcessGroup {
 public:
  // Create it before any thread. Its id is -1 if that fails.
  ProcessGroup();
  ProcessGroup(const ProcessGroup&) = delete;
  ProcessGroup& operator=(const ProcessGroup&) = delete;
  ~ProcessGroup();

  pid_t id() const { return leader_; }

 private:
  std::set<pid_t> inherited_;  // Children that a shell left us, such as the tee of >(tee log).
  net::ForkClosedFd lifeline_;
  pid_t leader_ = -1;
};

}  // namespace muster::cli
