// The three things that systemd tells a service, or is told by it. They are variables and a
// datagram, so musterd needs no libsystemd, which a host may lack.
#pragma once

#include <chrono>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/net/socket.h"

namespace muster::agent {

// The listeners of the socket unit.
absl::StatusOr<std::vector<net::ForkClosedFd>> TakeSystemdListeners();
// Within which time systemd expects each "WATCHDOG=1".
std::optional<std::chrono::microseconds> SystemdWatchdog();
// Sends a state such as "READY=1". False if systemd does not listen to this process.
bool NotifySystemd(absl::string_view state);

}  // namespace muster::agent
