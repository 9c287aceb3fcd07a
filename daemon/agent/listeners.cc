#include "daemon/agent/listeners.h"

#include <netdb.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "config/text.h"
#include "daemon/agent/systemd.h"
#include "proto/report/finding.h"
#include "proto/report/render.h"

namespace muster::agent {
namespace {

absl::StatusOr<net::ForkClosedFd> ListenOnNetwork(const config::HostPort& address) {
  const absl::StatusOr<std::string> ip = ResolveListenHost(address.host);
  if (!ip.ok()) return ip.status();
  absl::StatusOr<net::ForkClosedFd> socket = net::ListenTcp(*ip, std::array{address.port});
  if (!absl::IsAlreadyExists(socket.status())) return socket;
  const std::string owner = net::PortOwner(address.port);
  return absl::AlreadyExistsError(proto::RenderLine(
      proto::MakeFinding(proto::Cause::kPortInUse, {}, proto::confidence::kObserved,
                         absl::StrCat("cannot listen on ", ToString(address), ": it is in use",
                                      owner.empty() ? "" : " by ", owner),
                         "stop that program, or give --listen")));
}

absl::StatusOr<net::ForkClosedFd> ListenLocally(const std::string& path) {
  if (absl::Status status = ClearSocketPath(path); !status.ok()) return status;
  const std::optional<net::Endpoint> endpoint = net::Endpoint::Unix(path);
  if (!endpoint) return absl::InvalidArgumentError(path + " is too long for a socket's path");
  // Let every user connect. The daemon learns each caller's uid from the socket.
  const mode_t mask = umask(S_IXUSR | S_IXGRP | S_IXOTH);
  absl::StatusOr<net::ForkClosedFd> socket = net::Listen(*endpoint);
  umask(mask);
  return socket;
}

// The user's default socket may be in /tmp, where another user could have made its folder.
absl::Status MakeUserFolder(const std::string& socket) {
  const std::string path = std::filesystem::path(socket).parent_path();
  mkdir(path.c_str(), S_IRWXU);
  struct stat folder{};
  if (lstat(path.c_str(), &folder) != 0) return absl::ErrnoToStatus(errno, "cannot make " + path);
  if (S_ISDIR(folder.st_mode) && folder.st_uid == geteuid()) return absl::OkStatus();
  return absl::PermissionDeniedError(path + " is not this user's folder: give --socket");
}

}  // namespace

Listeners::~Listeners() {
  if (!own_file_.empty()) unlink(own_file_.c_str());
}

absl::Status Listeners::Open(const Config::Fixed& config) {
  absl::StatusOr<std::vector<net::ForkClosedFd>> passed = TakeSystemdListeners();
  if (!passed.ok()) return passed.status();
  for (net::ForkClosedFd& listener : *passed) Add(std::move(listener));
  if (port_ == 0) {
    absl::StatusOr<net::ForkClosedFd> socket = ListenOnNetwork(config.listen);
    if (!socket.ok()) return socket.status();
    Add(*std::move(socket));
  }
  if (has_local_) return absl::OkStatus();
  if (config.socket == config::UserDaemonSocket(config::ReadEnvironment())) {
    if (absl::Status status = MakeUserFolder(config.socket); !status.ok()) return status;
  }
  absl::StatusOr<net::ForkClosedFd> socket = ListenLocally(config.socket);
  if (!socket.ok()) return socket.status();
  own_file_ = config.socket;
  Add(*std::move(socket));
  return absl::OkStatus();
}

void Listeners::Add(net::ForkClosedFd socket) {
  const net::Endpoint endpoint = net::Endpoint::LocalOf(socket.get());
  if (endpoint.family() == AF_UNIX) {
    has_local_ = true;
  } else if (port_ == 0) {
    port_ = endpoint.port();
  }
  absl::StrAppend(&description_, sockets_.empty() ? "" : " and ", endpoint.ToString());
  sockets_.push_back(std::move(socket));
}

absl::StatusOr<std::string> ResolveListenHost(const std::string& host) {
  if (host.empty() || config::IsIpAddress(host)) return host;
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int error = getaddrinfo(host.c_str(), nullptr, &hints, &first); error != 0) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot listen on ", config::Quote(host), ": ", gai_strerror(error)));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, freeaddrinfo);
  return net::Endpoint(first->ai_addr, first->ai_addrlen).ip();
}

absl::Status ClearSocketPath(const std::string& path) {
  std::error_code error;
  const std::filesystem::path folder = std::filesystem::path(path).parent_path();
  if (!folder.empty()) std::filesystem::create_directories(folder, error);
  if (error) return absl::ErrnoToStatus(error.value(), "cannot make the folder of " + path);
  struct stat file{};
  if (lstat(path.c_str(), &file) != 0) return absl::OkStatus();
  const std::optional<net::Endpoint> endpoint = net::Endpoint::Unix(path);
  if (!S_ISSOCK(file.st_mode) || !endpoint) {
    return absl::InvalidArgumentError(path + " exists, and is not a socket");
  }
  const net::ForkClosedFd probe(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (connect(probe.get(), endpoint->address(), endpoint->length()) == 0 || errno == EAGAIN) {
    return absl::AlreadyExistsError("another daemon listens on " + path);
  }
  if (errno == ECONNREFUSED && unlink(path.c_str()) == 0) return absl::OkStatus();
  return absl::ErrnoToStatus(errno, "cannot replace " + path);
}

}  // namespace muster::agent
