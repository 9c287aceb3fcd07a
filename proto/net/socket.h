// Owned descriptors and socket addresses.
#pragma once

#include <sys/socket.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace muster::net {

// An owned descriptor that is closed in the child of every fork. If a child kept its parent's
// sockets open, the parent's peers would not notice the parent's death.
class ForkClosedFd {
 public:
  ForkClosedFd() = default;
  explicit ForkClosedFd(int fd);
  ForkClosedFd(ForkClosedFd&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  ForkClosedFd& operator=(ForkClosedFd other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~ForkClosedFd();

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }
  int Release();

 private:
  int fd_ = -1;
};

// An IP address and port, or a Unix socket. IPv4-mapped addresses become plain IPv4.
class Endpoint {
 public:
  Endpoint() = default;
  Endpoint(const sockaddr* address, socklen_t length);
  // Nothing unless `ip` is a literal address.
  static std::optional<Endpoint> FromIp(const std::string& ip, uint16_t port);
  // Nothing unless there are 4 or 16 bytes.
  static std::optional<Endpoint> FromBytes(absl::string_view bytes, uint16_t port);
  // A leading '@' means the abstract namespace. Nothing if the path is too long.
  static std::optional<Endpoint> Unix(absl::string_view path);
  static Endpoint LocalOf(int socket);
  static Endpoint PeerOf(int socket);

  const sockaddr* address() const { return reinterpret_cast<const sockaddr*>(&storage_); }
  socklen_t length() const { return length_; }
  int family() const { return storage_.ss_family; }
  std::string bytes() const;
  std::string ip() const;
  uint16_t port() const;
  // Whether this is a loopback address or a Unix socket.
  bool local() const;
  std::string ToString() const;

 private:
  sockaddr_storage storage_{};
  socklen_t length_ = 0;
};

// What an errno value means, in lower case.
std::string ErrorText(int error);

// AlreadyExists when the address is taken, ResourceExhausted when descriptors have run out.
absl::StatusOr<ForkClosedFd> Listen(const Endpoint& endpoint);

// Listens on the first free one of `ports`; if that is empty, on a random port below the ephemeral
// range.
// An empty `ip` means every address of both families.
absl::StatusOr<ForkClosedFd> ListenTcp(const std::string& ip, std::span<const uint16_t> ports);

// How many descriptors this process may have open.
uint64_t DescriptorLimit();

// Makes room in the process's table of descriptors. In a process with threads the kernel takes some
// 10 ms each time it doubles the table, so one step is better than many.
void ReserveDescriptors(size_t count);

// "pid 12 (nginx)", or empty where /proc does not show who listens on the port.
std::string PortOwner(uint16_t port);

}  // namespace muster::net
