// musterd's listening sockets: those that systemd passed, and its own for what is missing.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "daemon/agent/config.h"
#include "proto/net/socket.h"

namespace muster::agent {

class Listeners {
 public:
  Listeners() = default;
  Listeners(const Listeners&) = delete;
  Listeners& operator=(const Listeners&) = delete;
  // Removes the socket file that Open made.
  ~Listeners();

  absl::Status Open(const Config::Fixed& config);
  std::vector<net::ForkClosedFd> Take() { return std::move(sockets_); }

  [[nodiscard]] uint16_t port() const { return port_; }
  // "0.0.0.0:29700 and /run/muster/musterd.sock".
  [[nodiscard]] const std::string& description() const { return description_; }

 private:
  void Add(net::ForkClosedFd socket);

  std::vector<net::ForkClosedFd> sockets_;
  uint16_t port_ = 0;
  bool has_local_ = false;
  std::string description_;
  std::string own_file_;
};

// Resolves `host` to a literal address. An empty `host`, which means every address, stays empty.
absl::StatusOr<std::string> ResolveListenHost(const std::string& host);

// Prepares to listen at `path`: makes its folder, and removes a socket that a dead daemon has left.
// AlreadyExists if a live daemon listens there.
absl::Status ClearSocketPath(const std::string& path);

}  // namespace muster::agent
