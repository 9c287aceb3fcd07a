#include "client/runtime/process_watch.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>

#include "proto/net/socket.h"

namespace muster::client {
namespace {

// Every doubt, such as a pid that has been reused or a kernel without pidfds, counts as alive.
// Unlike kill, a pidfd also shows the end of a process that its parent has yet to reap.
bool HasEnded(pid_t pid) {
  const int fd = static_cast<int>(syscall(SYS_pidfd_open, pid, 0));
  if (fd < 0) return errno == ESRCH;
  const net::ForkClosedFd process(fd);
  pollfd ended{.fd = fd, .events = POLLIN};
  return poll(&ended, 1, 0) == 1;
}

}  // namespace

std::function<bool()> WatchListener(const std::string& socket_name) {
  const std::optional<net::Endpoint> listener = net::Endpoint::Unix(socket_name);
  const net::ForkClosedFd probe(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  // The kernel gives the pid as this process sees it, which the one in a rank's hello need not be.
  ucred peer{};
  socklen_t length = sizeof(peer);
  if (!listener || !probe || connect(probe.get(), listener->address(), listener->length()) != 0 ||
      getsockopt(probe.get(), SOL_SOCKET, SO_PEERCRED, &peer, &length) != 0 || peer.pid == 0) {
    return nullptr;
  }
  return [pid = peer.pid] { return HasEnded(pid); };
}

}  // namespace muster::client
