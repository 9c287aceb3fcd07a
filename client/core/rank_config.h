// What the rank core is told of its init and its process.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "client/core/hindsight.h"
#include "config/settings.h"
#include "proto/wire.pb.h"
#include "proto/wire/clock.h"

namespace muster::client {

struct RankConfig {
  // Complete but for what the rank learns later: its address, its port and its daemon's port.
  v1::Hello hello;
  config::RootAddress root;
  // The root came from a root info or a shrink, so once it has gone, none will take its place.
  bool root_is_final = false;
  // This process has just had another secret at the same address, and that job's root may linger.
  bool follows_another_secret = false;
  bool has_relay = false;  // This host has a musterd.
  int family = 0;          // AF_INET, AF_INET6, or AF_UNSPEC for either.
  std::string ip;          // The address that the settings choose; empty to let the route decide.
  config::InterfaceFilter interface;  // Those settings.
  Instant started;                    // On the clock by which the core is run.
  Duration connect_timeout{0};
  std::string expected_hosts;  // As in MUSTER_HOSTS.
  // MUSTER_RING_ORDER, if this rank is to send it apart from the hello.
  std::vector<int32_t> long_ring_order;
  Predecessors predecessors;

  // Questions about the process, which change nothing.
  std::function<uint64_t()> descriptor_limit;
  // For Hindsight::Watch: watches the process that listens on a Unix socket. Null if it cannot.
  std::function<std::function<bool()>(const std::string&)> watch_listener = [](const std::string&) {
    return nullptr;
  };
  // The states of the communicators that the process has from other inits.
  std::function<std::vector<v1::CommunicatorState>(Instant)> foreign_states;
  // How the rank has spent its time of late, if that is known.
  std::function<std::optional<v1::Pace>(Instant)> pace = [](Instant) { return std::nullopt; };
};

}  // namespace muster::client
