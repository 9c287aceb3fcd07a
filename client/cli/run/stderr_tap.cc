#include "client/cli/run/stderr_tap.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <filesystem>
#include <thread>
#include <vector>

#include "client/cli/run/last_words.h"
#include "client/cli/run/output.h"

namespace muster::cli {
namespace {

constexpr std::chrono::milliseconds kTimeToCopy{500};

// A launcher may take the closing of a descriptor, such as standard output, for the rank's end.
void CloseAllBut(int pipe) {
  std::vector<int> open;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", ignored)) {
    open.push_back(std::stoi(entry.path().filename()));
  }
  for (const int descriptor : open) {
    if (descriptor != pipe && descriptor != STDERR_FILENO) close(descriptor);
  }
}

}  // namespace

struct StderrTap::Shared {
  std::atomic<bool> busy;  // The copier may hold bytes that it has not passed on.
  std::atomic<size_t> total;
  std::array<char, kTailBytes> ring;
};

StderrTap::StderrTap() {
  if (fcntl(STDERR_FILENO, F_GETFD) < 0 || isatty(STDERR_FILENO) != 0) return;
  void* memory =
      mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return;
  shared_.reset(new (memory) Shared(), [](Shared* shared) { munmap(shared, sizeof(Shared)); });
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return;
  // The copier is born with signals blocked, so that it outlasts a cancel of the whole job.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  const pid_t copier = fork();
  if (copier == 0) {
    close(ends[1]);
    Copy(ends[0], *shared_);
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  close(ends[0]);
  input_ = net::ForkClosedFd(ends[1]);
  if (copier < 0) input_ = {};
}

void StderrTap::Copy(int pipe, Shared& shared) {
  prctl(PR_SET_NAME, "muster-stderr");
  CloseAllBut(pipe);
  std::array<char, 1 << 16> buffer{};
  while (true) {
    pollfd input{.fd = pipe, .events = POLLIN};
    poll(&input, 1, -1);
    shared.busy = true;
    const ssize_t got = read(pipe, buffer.data(), buffer.size());
    const absl::string_view text(buffer.data(), std::max<ssize_t>(got, 0));
    size_t total = shared.total;
    for (const char byte : text) shared.ring[total++ % kTailBytes] = byte;
    shared.total = total;
    // Text that cannot be written is dropped, as it is for a rank that writes to a full disk. Only
    // a reader that has gone ends the copier, so that the rank gets its SIGPIPE.
    const bool broken = !WriteAll(STDERR_FILENO, text) && errno == EPIPE;
    shared.busy = false;
    if (text.empty() || broken) _exit(0);
  }
}

std::string StderrTap::Tail() {
  if (!input_) return "";
  const auto deadline = std::chrono::steady_clock::now() + kTimeToCopy;
  for (int unread = 0; ioctl(input_.get(), FIONREAD, &unread) == 0 &&
                       (unread > 0 || shared_->busy) &&
                       std::chrono::steady_clock::now() < deadline;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  input_ = {};
  const size_t total = shared_->total;
  std::string tail;
  for (size_t i = total - std::min(total, kTailBytes); i < total; ++i) {
    tail += shared_->ring[i % kTailBytes];
  }
  return tail;
}

}  // namespace muster::cli
