#include "daemon/agent/systemd.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

namespace muster::agent {
namespace {

constexpr int kFirstListener = 3;

std::optional<int64_t> NumberIn(const char* variable) {
  const char* text = std::getenv(variable);
  int64_t number = 0;
  return text != nullptr && absl::SimpleAtoi(text, &number) ? std::optional(number) : std::nullopt;
}

int OptionOf(int socket, int name) {
  int value = 0;
  socklen_t size = sizeof(value);
  return getsockopt(socket, SOL_SOCKET, name, &value, &size) == 0 ? value : 0;
}

}  // namespace

absl::StatusOr<std::vector<net::ForkClosedFd>> TakeSystemdListeners() {
  std::vector<net::ForkClosedFd> listeners;
  const int64_t count = NumberIn("LISTEN_PID") == getpid() ? NumberIn("LISTEN_FDS").value_or(0) : 0;
  for (int fd = kFirstListener; fd - kFirstListener < count; ++fd) {
    if (OptionOf(fd, SO_TYPE) != SOCK_STREAM || OptionOf(fd, SO_ACCEPTCONN) == 0) {
      return absl::InvalidArgumentError(
          absl::StrCat("descriptor ", fd, " from systemd is not a listening stream socket"));
    }
    fcntl(fd, F_SETFD, FD_CLOEXEC);
    listeners.emplace_back(fd);
  }
  return listeners;
}

std::optional<std::chrono::microseconds> SystemdWatchdog() {
  const int64_t period = NumberIn("WATCHDOG_USEC").value_or(0);
  if (period <= 0 || NumberIn("WATCHDOG_PID").value_or(getpid()) != getpid()) return std::nullopt;
  return std::chrono::microseconds(period);
}

bool NotifySystemd(absl::string_view state) {
  const char* path = std::getenv("NOTIFY_SOCKET");
  const std::optional<net::Endpoint> systemd =
      path == nullptr ? std::nullopt : net::Endpoint::Unix(path);
  if (!systemd) return false;
  // A message that is lost is no reason to stop sending them.
  const net::ForkClosedFd sender(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  const timeval patience{.tv_sec = 1};
  setsockopt(sender.get(), SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience));
  sendto(sender.get(), state.data(), state.size(), MSG_NOSIGNAL, systemd->address(),
         systemd->length());
  return true;
}

}  // namespace muster::agent
