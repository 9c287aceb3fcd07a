// muster-observer: watches one job's processes on one host. libmuster starts it; users do not.

#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <filesystem>
#include <string>
#include <thread>
#include <vector>

#include "daemon/observer/observer.h"

namespace muster::observer {
namespace {

// From SIGTERM to the observer's end. A scheduler signals the ranks at the same moment, and the
// observer must outlast them to store its report.
constexpr unsigned kGraceSeconds = 5;

// A descriptor that the rank has left open across exec, such as a pipe to its parent, would hide
// the rank's end from whoever holds the other side.
void CloseInheritedDescriptors() {
  std::vector<int> open;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    open.push_back(std::stoi(entry.path().filename()));
  }
  for (const int descriptor : open) {
    if (descriptor > journal::kDoorDescriptor) close(descriptor);
  }
}

void PrepareProcess() {
  CloseInheritedDescriptors();
  std::filesystem::current_path("/");
  umask(S_IRWXG | S_IRWXO);
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);

  // Schedulers send these to every process of a job, and mean them for its ranks.
  for (const int number : {SIGHUP, SIGINT, SIGUSR1, SIGUSR2, SIGPIPE}) std::signal(number, SIG_IGN);
  std::signal(SIGALRM, SIG_DFL);
  std::signal(SIGTERM, [](int) { alarm(kGraceSeconds); });
  sigset_t none;
  sigemptyset(&none);
  pthread_sigmask(SIG_SETMASK, &none, nullptr);
}

int Main(const std::string& door) {
  PrepareProcess();
  const std::optional<net::Endpoint> address = net::Endpoint::Unix(journal::DeskName(door));
  if (!address) return 1;
  // The rank that has started this process waits for it to end.
  if (const pid_t child = fork(); child != 0) return child > 0 ? 0 : 1;

  // The observer before this one has closed its door, and is about to close its desk.
  absl::StatusOr<net::ForkClosedFd> desk = net::Listen(*address);
  for (int tries = 0; absl::IsAlreadyExists(desk.status()) && tries < 100; ++tries) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    desk = net::Listen(*address);
  }
  const absl::StatusOr<std::unique_ptr<net::Loop>> loop = net::Loop::Create();
  if (!desk.ok() || !loop.ok()) return 1;
  Observer observer(**loop, net::ForkClosedFd(journal::kDoorDescriptor), *std::move(desk),
                    journal::DeskName(door));
  (*loop)->Run();
  return 0;
}

}  // namespace
}  // namespace muster::observer

int main(int argc, char** argv) {
  if (argc != 2 || argv[1][0] != '@') {
    std::fputs("muster-observer is started by libmuster, for a job with MUSTER_OBSERVE=1\n",
               stderr);
    return 2;
  }
  try {
    return muster::observer::Main(argv[1]);
  } catch (const std::exception&) {
    return 1;  // The ranks notice, and warn.
  }
}
