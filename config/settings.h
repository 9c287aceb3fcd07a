// A rank's settings, gathered from its options, the environment and the launcher.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "config/address.h"
#include "config/limits.h"
#include "config/log_level.h"

namespace muster::config {

inline constexpr uint16_t kDaemonPort = 29700;

using Variables = std::map<std::string, std::string>;

Variables ReadEnvironment();
std::string Hostname();

struct RootAddress {
  std::string host;
  // The root listens on the first of these that is free, and ranks try them in order.
  std::vector<uint16_t> ports;
  bool hosted = false;  // True for musterd://, where a daemon hosts the root. Else a rank does.
};

// "host:port", "host:port-port" or "musterd://host:port".
std::string ToString(const RootAddress& root);

absl::StatusOr<RootAddress> ParseRoot(absl::string_view text);

inline constexpr absl::string_view kSystemDaemonSocket = "/run/muster/musterd.sock";

// The default socket of a musterd that this user starts by hand.
std::string UserDaemonSocket(const Variables& environment);

absl::StatusOr<LogLevel> ParseLogLevel(absl::string_view text);

struct Settings {
  std::optional<int> rank;
  std::optional<int> world_size;
  std::optional<RootAddress> root;
  bool starts_root = false;  // This process is to listen at `root`. Usually rank 0 is.
  // Rank 0 may call the root's host 127.0.0.1, while the launcher gives other hosts its real
  // address.
  bool several_hosts = false;
  // Why `rank` and `world_size` must not be used, if so. RequireIdentity returns it.
  std::string identity_error;
  std::string job;       // Empty where nothing names one.
  std::string step;      // Slurm's step. Steps of one job may run side by side.
  uint32_t attempt = 0;  // From 1; 0 leaves the count to the root.
  std::string hosts;     // The expected hosts, as text for ParseHosts; empty where unknown.
  std::string host_id;
  std::string topology;  // The switches above this host, from the top, with dots between them.
  std::string launcher;  // The launcher that was detected, or empty.

  std::chrono::milliseconds connect_timeout = std::chrono::seconds(600);
  std::chrono::milliseconds exec_timeout = std::chrono::minutes(30);  // "Never" is kYear.

  InterfaceFilter interface;
  std::vector<uint16_t> ports;  // The ports that listeners may take; empty means auto.

  std::string transport = "auto";
  std::string provider;
  std::string algorithm = "auto";
  std::vector<int32_t> ring_order;  // A permutation of 0..n-1, or empty.
  std::string tuner_plugin;
  bool tuner_plugin_borrowed = false;  // Named for NCCL, so failing to load it is only a warning.

  std::string token;                        // Empty where there is no secret.
  std::vector<std::string> daemon_sockets;  // To try in order; empty for MUSTER_DAEMON=none.
  LogLevel log_level = LogLevel::kWarn;

  // The variables that were set and could explain why one rank behaves unlike the rest. They are
  // sent to the root, so they include no secret, and nothing that always differs between ranks.
  Variables noted;
  std::vector<std::string> warnings;
};

// The address on which a process that starts the root at `host` listens; empty for every address.
std::string RootListenAddress(const Settings& settings, const std::string& host);

// The value of MUSTER_WRAPPER by which `muster run -n` records the rank and size that it has set,
// so that LoadSettings can tell a contradiction from a deliberate change of the MUSTER_* variables.
std::string LocalRunMarker(absl::string_view rank, absl::string_view world_size);

using InterfaceLister = std::function<absl::StatusOr<std::vector<Interface>>()>;

// `options` holds the C API's options under the names of their MUSTER_* variables. An error is
// InvalidArgument and names the variable or option.
absl::StatusOr<Settings> LoadSettings(const Variables& options, const Variables& environment,
                                      const InterfaceLister& list_interfaces = ListInterfaces);

// InvalidArgument, saying what to set under the detected launcher, unless rank, size and root are
// all known and agree.
absl::Status RequireIdentity(const Settings& settings);

}  // namespace muster::config
