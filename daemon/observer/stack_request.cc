#include "daemon/observer/stack_request.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "absl/strings/str_cat.h"

namespace muster::observer {
namespace {

constexpr off_t kMaxDumpBytes = 1 << 20;

// A signal without a handler would kill the process, and the program may have removed the handler.
bool HasHandler(pid_t pid, int signal) {
  std::ifstream status(absl::StrCat("/proc/", pid, "/status"));
  uint64_t caught = 0;
  for (std::string word; status >> word;) {
    if (word == "SigCgt:") status >> std::hex >> caught;
  }
  return signal >= 1 && signal <= 64 && ((caught >> (signal - 1)) & 1) != 0;
}

}  // namespace

std::optional<StackRequest> StackRequest::Send(pid_t pid) {
  std::error_code error;
  for (std::filesystem::directory_iterator fd(absl::StrCat("/proc/", pid, "/fd"), error), end;
       !error && fd != end; fd.increment(error)) {
    std::error_code closed;
    std::istringstream name(std::filesystem::read_symlink(*fd, closed));
    StackRequest request;
    std::string kind;
    int ask_signal = 0;
    name >> kind >> request.thread_ >> ask_signal >> request.force_signal_;
    // A forked child also has its parent's file, whose thread is not among the child's.
    if (!name || kind != "/memfd:muster-stack" ||
        syscall(SYS_tgkill, pid, request.thread_, 0) != 0) {
      continue;
    }
    request.pid_ = pid;
    request.file_ = net::ForkClosedFd(open(fd->path().c_str(), O_RDWR | O_TRUNC | O_CLOEXEC));
    if (request.file_ && syscall(SYS_tgkill, pid, request.thread_, ask_signal) == 0) return request;
  }
  return std::nullopt;
}

void StackRequest::Force() const {
  // A thread that has begun to write has the GIL, and needs only time.
  if (Read().empty() && HasHandler(pid_, force_signal_)) {
    syscall(SYS_tgkill, pid_, thread_, force_signal_);
  }
}

std::string StackRequest::Read() const {
  struct stat status{};
  fstat(file_.get(), &status);
  std::string text(std::min(status.st_size, kMaxDumpBytes), '\0');
  const ssize_t got =
      pread(file_.get(), text.data(), text.size(), status.st_size - std::ssize(text));
  text.resize(std::max<ssize_t>(got, 0));
  return text;
}

}  // namespace muster::observer
