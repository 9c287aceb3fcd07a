// A rank's settings, gathered from its options, the environment and the launcher.
#pragma once

#include <chrono>
#include <cstdint>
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
  // One, or the few that are derived from the job: the root takes the first that is free.
  std::vector<uint16_t> ports;
  bool hosted = false;  // musterd://. Otherwise rank 0 listens.
};

// "host:port", "host:port-port" or "musterd://host:port".
std::string ToString(const RootAddress& root);

absl::StatusOr<RootAddress> ParseRoot(absl::string_view text);

inline constexpr absl::string_view kSystemDaemonSocket = "/run/muster/musterd.sock";

// Where a musterd that this user starts by hand listens.
std::string UserDaemonSocket(const Variables& environment);

absl::StatusOr<LogLevel> ParseLogLevel(absl::string_view text);

struct Settings {
  std::optional<int> rank;
  std::optional<int> world_size;
  std::optional<RootAddress> root;
  std::string job;       // Empty where nothing names one.
  std::string step;      // The launcher's; steps of one job run side by side.
  uint32_t attempt = 0;  // From 1; 0 leaves the count to the root.
  std::string hosts;     // For ParseHosts, whatever form it came in; empty where unknown.
  std::string host_id;
  std::string launcher;  // The one detected, or empty.

  std::chrono::milliseconds connect_timeout = std::chrono::seconds(600);
  std::chrono::milliseconds exec_timeout = std::chrono::minutes(30);  // HCCL's "never" is a year.

  InterfaceFilter interface;
  std::vector<uint16_t> ports;  // For listeners; empty means auto.

  std::string transport = "auto";
  std::string provider;
  std::string algorithm = "auto";
  std::vector<int32_t> ring_order;  // A permutation of 0..n-1, or empty.
  std::string tuner_plugin;
  bool tuner_plugin_borrowed = false;  // Named for NCCL, so failing to load it is only a warning.

  std::string token;                        // Empty where there is no secret.
  std::vector<std::string> daemon_sockets;  // To try in order; empty for MUSTER_DAEMON=none.
  LogLevel log_level = LogLevel::kWarn;

  // Variables that were set and could explain why one rank behaves unlike the rest. No secret, and
  // nothing that differs by rank as a matter of course.
  Variables noted;
  std::vector<std::string> warnings;
};

// `options` holds the C API's options under the names of their MUSTER_* variables. An error is
// InvalidArgument and names the variable or option.
absl::StatusOr<Settings> LoadSettings(const Variables& options, const Variables& environment);

// InvalidArgument, saying what to set under the detected launcher, unless rank, size and root are
// all known and agree.
absl::Status RequireIdentity(const Settings& settings);

}  // namespace muster::config
