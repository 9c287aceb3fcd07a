#include "proto/net/socket.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <sys/resource.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <set>
#include <system_error>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "proto/net/credentials.h"
#include "proto/net/fork.h"
#include "proto/net/ip.h"

namespace muster::net {
namespace {

constexpr int kFirstAutoPort = 20000;
constexpr int kAutoPorts = 9500;

void SetOption(int socket, int level, int option, int value) {
  setsockopt(socket, level, option, &value, sizeof(value));
}

Endpoint Query(int socket, int (*query)(int, sockaddr*, socklen_t*)) {
  sockaddr_storage storage{};
  socklen_t length = sizeof(storage);
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  return query(socket, address, &length) == 0 ? Endpoint(address, length) : Endpoint();
}

absl::StatusOr<ForkClosedFd> ListenOnPort(const std::string& ip, uint16_t port) {
  const auto endpoint = Endpoint::FromIp(ip.empty() ? "::" : ip, port);
  if (!endpoint) return absl::InvalidArgumentError(absl::StrCat(ip, " is not an IP address"));
  auto listener = Listen(*endpoint);
  // "::" covers both families, but fails on a kernel without IPv6.
  if (ip.empty() && absl::IsUnavailable(listener.status())) return ListenOnPort("0.0.0.0", port);
  return listener;
}

// The names by which /proc/PID/fd shows the sockets that listen on the port.
std::set<std::string> ListeningSockets(uint16_t port) {
  std::set<std::string> sockets;
  for (const char* path : {"/proc/thread-self/net/tcp", "/proc/thread-self/net/tcp6"}) {
    std::ifstream table(path);
    for (std::string line; std::getline(table, line);) {
      const std::vector<absl::string_view> fields = absl::StrSplit(line, ' ', absl::SkipEmpty());
      if (fields.size() > 9 && fields[3] == "0A" &&
          absl::EndsWith(fields[1], absl::StrFormat(":%04X", port))) {
        sockets.insert(absl::StrCat("socket:[", fields[9], "]"));
      }
    }
  }
  return sockets;
}

}  // namespace

ForkClosedFd::ForkClosedFd(int fd) : fd_(fd) {
  if (fd >= 0) CloseInForkedChildren(fd);
}

ForkClosedFd::~ForkClosedFd() {
  if (fd_ >= 0 && KeepInForkedChildren(fd_)) close(fd_);
}

int ForkClosedFd::Release() {
  if (fd_ >= 0) KeepInForkedChildren(fd_);
  return std::exchange(fd_, -1);
}

Endpoint::Endpoint(const sockaddr* address, socklen_t length) : length_(length) {
  std::memcpy(&storage_, address, length);
  if (family() != AF_INET6) return;
  const auto v6 = *reinterpret_cast<const sockaddr_in6*>(&storage_);
  if (!IN6_IS_ADDR_V4MAPPED(&v6.sin6_addr)) return;
  sockaddr_in v4{.sin_family = AF_INET, .sin_port = v6.sin6_port};
  std::memcpy(&v4.sin_addr, &v6.sin6_addr.s6_addr[12], sizeof(v4.sin_addr));
  *this = Endpoint(reinterpret_cast<const sockaddr*>(&v4), sizeof(v4));
}

std::optional<Endpoint> Endpoint::FromIp(const std::string& ip, uint16_t port) {
  char bytes[sizeof(in_addr)];
  if (inet_pton(AF_INET, ip.c_str(), bytes) == 1) return FromBytes({bytes, sizeof(bytes)}, port);
  if (!absl::StrContains(ip, ':')) return std::nullopt;
  // Unlike inet_pton, getaddrinfo reads a zone, as in fe80::1%eth0.
  const addrinfo hints{.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_family = AF_INET6};
  addrinfo* found = nullptr;
  if (getaddrinfo(ip.c_str(), std::to_string(port).c_str(), &hints, &found) != 0) {
    return std::nullopt;
  }
  const Endpoint endpoint(found->ai_addr, found->ai_addrlen);
  freeaddrinfo(found);
  return endpoint;
}

std::optional<Endpoint> Endpoint::FromBytes(absl::string_view bytes, uint16_t port) {
  if (bytes.size() == sizeof(in_addr)) {
    sockaddr_in v4{.sin_family = AF_INET, .sin_port = htons(port)};
    std::memcpy(&v4.sin_addr, bytes.data(), bytes.size());
    return Endpoint(reinterpret_cast<const sockaddr*>(&v4), sizeof(v4));
  }
  if (bytes.size() != sizeof(in6_addr)) return std::nullopt;
  sockaddr_in6 v6{.sin6_family = AF_INET6, .sin6_port = htons(port)};
  std::memcpy(&v6.sin6_addr, bytes.data(), bytes.size());
  return Endpoint(reinterpret_cast<const sockaddr*>(&v6), sizeof(v6));
}

std::optional<Endpoint> Endpoint::Unix(absl::string_view path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.empty() || path.size() >= sizeof(address.sun_path)) return std::nullopt;
  std::memcpy(address.sun_path, path.data(), path.size());
  if (path[0] == '@') address.sun_path[0] = '\0';
  return Endpoint(reinterpret_cast<const sockaddr*>(&address),
                  static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + path.size()));
}

Endpoint Endpoint::LocalOf(int socket) { return Query(socket, getsockname); }
Endpoint Endpoint::PeerOf(int socket) { return Query(socket, getpeername); }

std::string Endpoint::bytes() const {
  if (family() == AF_INET) {
    const auto& ip = reinterpret_cast<const sockaddr_in*>(&storage_)->sin_addr;
    return {reinterpret_cast<const char*>(&ip), sizeof(ip)};
  }
  if (family() != AF_INET6) return "";
  const auto& ip = reinterpret_cast<const sockaddr_in6*>(&storage_)->sin6_addr;
  return {reinterpret_cast<const char*>(&ip), sizeof(ip)};
}

std::string Endpoint::ip() const { return bytes().empty() ? "" : IpText(bytes()); }

uint16_t Endpoint::port() const {
  static_assert(offsetof(sockaddr_in, sin_port) == offsetof(sockaddr_in6, sin6_port));
  return family() == AF_UNIX ? 0 : ntohs(reinterpret_cast<const sockaddr_in*>(&storage_)->sin_port);
}

bool Endpoint::local() const { return family() == AF_UNIX || IsLoopback(bytes()); }

std::string Endpoint::ToString() const {
  if (family() == AF_INET6) return absl::StrCat("[", ip(), "]:", port());
  if (family() != AF_UNIX) return absl::StrCat(ip(), ":", port());
  const char* path = reinterpret_cast<const sockaddr_un*>(&storage_)->sun_path;
  return path[0] == '\0' ? absl::StrCat("@", path + 1) : path;
}

std::string ErrorText(int error) {
  return absl::AsciiStrToLower(std::generic_category().message(error));
}

absl::StatusOr<ForkClosedFd> Listen(const Endpoint& endpoint) {
  ForkClosedFd fd(socket(endpoint.family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (fd && endpoint.family() != AF_UNIX) {
    SetOption(fd.get(), SOL_SOCKET, SO_REUSEADDR, 1);
    SetOption(fd.get(), IPPROTO_TCP, TCP_NODELAY, 1);
    if (endpoint.family() == AF_INET6) SetOption(fd.get(), IPPROTO_IPV6, IPV6_V6ONLY, 0);
  }
  if (fd && bind(fd.get(), endpoint.address(), endpoint.length()) == 0 &&
      listen(fd.get(), INT_MAX) == 0) {
    return fd;
  }
  const int error = errno;
  const std::string text =
      absl::StrCat("cannot listen on ", endpoint.ToString(), ": ", ErrorText(error));
  if (error == EADDRINUSE) return absl::AlreadyExistsError(text);
  if (error == EMFILE || error == ENFILE) return absl::ResourceExhaustedError(text);
  return absl::UnavailableError(text);
}

absl::StatusOr<ForkClosedFd> ListenTcp(const std::string& ip, std::span<const uint16_t> ports) {
  const size_t count = ports.empty() ? kAutoPorts : ports.size();
  const size_t first = ports.empty() ? RandomId() % kAutoPorts : 0;
  absl::StatusOr<ForkClosedFd> listener;
  for (size_t i = 0; i < count; ++i) {
    const size_t port = ports.empty() ? kFirstAutoPort + (first + i) % kAutoPorts : ports[i];
    listener = ListenOnPort(ip, static_cast<uint16_t>(port));
    if (!absl::IsAlreadyExists(listener.status())) break;
  }
  return listener;
}

uint64_t DescriptorLimit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return limit.rlim_cur;
}

void ReserveDescriptors(size_t count) {
  rlimit limit{};
  const ForkClosedFd any(open("/", O_PATH | O_CLOEXEC));
  if (!any || getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  const ForkClosedFd highest(
      fcntl(any.get(), F_DUPFD_CLOEXEC, std::min<rlim_t>(count, limit.rlim_cur - 1)));
}

std::string PortOwner(uint16_t port) {
  namespace fs = std::filesystem;
  const std::set<std::string> sockets = ListeningSockets(port);
  std::error_code error;
  const fs::directory_iterator end;
  for (fs::directory_iterator process("/proc", error); process != end; process.increment(error)) {
    const std::string pid = process->path().filename();
    if (!absl::ascii_isdigit(pid[0])) continue;
    for (fs::directory_iterator fd(process->path() / "fd", error); fd != end; fd.increment(error)) {
      if (!sockets.contains(fs::read_symlink(fd->path(), error))) continue;
      std::string name;
      std::getline(std::ifstream(process->path() / "comm"), name);
      return absl::StrCat("pid ", pid, " (", name, ")");
    }
  }
  return "";
}

}  // namespace muster::net
