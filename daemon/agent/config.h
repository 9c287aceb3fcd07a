// musterd's settings: its flags, then its TOML file, then defaults that suit the user who runs it.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "config/settings.h"
#include "daemon/agent/report_archive.h"

namespace muster::agent {

inline constexpr uint16_t kAdminPort = 29701;
inline constexpr uint16_t kMetricsPort = 29702;
inline constexpr uint16_t kPagesPort = 29703;

struct Config {
  // The settings that a reload cannot change; they need a restart.
  struct Fixed {
    config::HostPort listen{"", config::kDaemonPort};  // An empty host is every address.
    std::string socket;
    std::string state_dir;
    std::string host_id;
    size_t max_jobs = 4096;
    std::optional<config::HostPort> metrics_listen;
    std::optional<config::HostPort> pages_listen;
    std::string admin_socket;  // Empty if there is to be no admin socket.
    std::optional<config::HostPort> admin_listen;
    std::string cluster_key;

    friend bool operator==(const Fixed&, const Fixed&) = default;
  };

  Fixed fixed;
  config::LogLevel log_level = config::LogLevel::kInfo;
  ReportArchive::Limits reports;
  std::vector<config::HostPort> peers;
};

// `flags` holds the command line's values under the file's keys, and beats the file.
// With no `path`, /etc/muster/musterd.toml is read if it exists.
// An error gives the flag, or the file, line and key.
absl::StatusOr<Config> LoadConfig(const std::string& path, const config::Variables& flags,
                                  const config::Variables& environment);

}  // namespace muster::agent
