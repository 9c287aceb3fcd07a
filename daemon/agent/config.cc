#include "daemon/agent/config.h"

#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <functional>
#include <ranges>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "config/file.h"
#include "config/hosts.h"
#include "config/text.h"
#include "config/toml_file.h"

namespace muster::agent {
namespace {

using config::HostPort;
using config::TomlEntry;
using Setter = std::function<absl::Status(const TomlEntry&)>;

constexpr const char* kDefaultFile = "/etc/muster/musterd.toml";
constexpr size_t kMinKeyBytes = 32;
constexpr size_t kMaxPeers = 4096;
constexpr size_t kMaxSocketBytes = sizeof(sockaddr_un::sun_path) - 1;

template <typename Target, typename Parse>
Setter Into(Target& target, Parse parse) {
  return [&target, parse](const TomlEntry& entry) {
    if (entry.items.size() != 1) return absl::InvalidArgumentError("takes one value, not a list");
    auto parsed = parse(std::string(config::Trim(entry.items[0])));
    if (!parsed.ok()) return parsed.status();
    target = *std::move(parsed);
    return absl::OkStatus();
  };
}

auto Text(size_t max_bytes) {
  return [=](const std::string& text) -> absl::StatusOr<std::string> {
    if (!text.empty() && text.size() <= max_bytes) return text;
    return absl::InvalidArgumentError(absl::StrCat("must have from 1 to ", max_bytes, " bytes"));
  };
}

auto Count(int64_t max, int shift = 0) {
  return [=](const std::string& text) -> absl::StatusOr<size_t> {
    const auto count = config::ParseInteger(text, 1, max);
    if (!count.ok()) return count.status();
    return static_cast<size_t>(*count) << shift;
  };
}

bool IsOneOf(absl::string_view text, std::initializer_list<absl::string_view> words) {
  return std::ranges::any_of(words, [&](auto word) { return absl::EqualsIgnoreCase(text, word); });
}

bool MeansOff(absl::string_view text) { return IsOneOf(text, {"off", "none", "false", "no"}); }

// Parses HOST[:PORT], and also "*", ":PORT" and "*:PORT", which mean every address.
auto Listener(uint16_t default_port) {
  return [=](absl::string_view text) -> absl::StatusOr<HostPort> {
    if (MeansOff(text) || IsOneOf(text, {"on", "true", "yes"})) {
      return absl::InvalidArgumentError(
          absl::StrCat(config::Quote(text), " is no address; write host:port or *:port"));
    }
    if (text == "*") return HostPort{"", default_port};
    if (!absl::ConsumePrefix(&text, "*:") && !absl::ConsumePrefix(&text, ":")) {
      return config::ParseHostPort(text, default_port);
    }
    const auto port = config::ParseInteger(text, 1, UINT16_MAX);
    if (!port.ok()) return port.status();
    return HostPort{"", static_cast<uint16_t>(*port)};
  };
}

auto ListenerOrOff(uint16_t default_port) {
  return [=](absl::string_view text) -> absl::StatusOr<std::optional<HostPort>> {
    if (MeansOff(text)) return std::optional<HostPort>();
    return Listener(default_port)(text);
  };
}

absl::StatusOr<std::string> ReadClusterKey(const std::string& path) {
  absl::StatusOr<std::string> key = config::ReadSecretFile(path);
  if (!key.ok()) return key.status();
  if (struct stat file{}; stat(path.c_str(), &file) != 0 || (file.st_mode & S_IRWXO) != 0) {
    return absl::InvalidArgumentError(path + " is open to other users: chmod o-rwx it");
  }
  if (key->size() >= kMinKeyBytes) return key;
  return absl::InvalidArgumentError(
      absl::StrCat(path, " holds fewer than ", kMinKeyBytes, " bytes; use `openssl rand -hex 32`"));
}

// Each item is a host or a host list, with or without a port.
absl::Status ParsePeers(const TomlEntry& entry, std::vector<HostPort>& peers) {
  for (const std::string& item : entry.items) {
    const absl::string_view text = config::Trim(item);
    const size_t colon = absl::StartsWith(text, "[") ? text.find(']') + 1 : text.find(':');
    absl::StatusOr<std::vector<std::string>> hosts =
        std::vector{std::string(text.substr(0, colon))};
    if (!absl::StartsWith(text, "[")) hosts = config::ExpandHostList(text.substr(0, colon));
    if (!hosts.ok()) return hosts.status();
    for (const std::string& host : *hosts) {
      const auto peer = config::ParseHostPort(
          absl::StrCat(host, text.substr(std::min(colon, text.size()))), kAdminPort);
      if (!peer.ok()) return peer.status();
      if (peers.size() == kMaxPeers) {
        return absl::InvalidArgumentError(absl::StrCat("names more than ", kMaxPeers, " peers"));
      }
      peers.push_back(*peer);
    }
  }
  return absl::OkStatus();
}

std::map<std::string, Setter> SettersOf(Config& config) {
  Config::Fixed& fixed = config.fixed;
  return {
      {"listen", Into(fixed.listen, Listener(config::kDaemonPort))},
      {"socket", Into(fixed.socket, Text(kMaxSocketBytes))},
      {"state_dir", Into(fixed.state_dir, Text(PATH_MAX))},
      {"host_id", Into(fixed.host_id, Text(config::kMaxNameBytes))},
      {"max_jobs", Into(fixed.max_jobs, Count(1 << 20))},
      {"log_level", Into(config.log_level, config::ParseLogLevel)},
      {"reports.max_age", Into(config.reports.max_age, config::ParseDuration)},
      {"reports.max_count", Into(config.reports.max_count, Count(100'000))},
      {"reports.max_mib", Into(config.reports.max_bytes, Count(4096, /*shift=*/20))},
      {"metrics.listen", Into(fixed.metrics_listen, ListenerOrOff(kMetricsPort))},
      {"pages.listen", Into(fixed.pages_listen, ListenerOrOff(kPagesPort))},
      {"admin.socket", Into(fixed.admin_socket, Text(kMaxSocketBytes))},
      {"admin.listen", Into(fixed.admin_listen, ListenerOrOff(kAdminPort))},
      {"admin.cluster_key_file", Into(fixed.cluster_key, ReadClusterKey)},
      {"admin.peers",
       [&config](const TomlEntry& entry) { return ParsePeers(entry, config.peers); }},
  };
}

absl::Status FillDefaults(Config::Fixed& fixed, config::Variables environment) {
  const bool root = geteuid() == 0;
  if (fixed.host_id.empty()) fixed.host_id = config::Hostname();
  if (fixed.socket.empty()) {
    fixed.socket =
        root ? std::string(config::kSystemDaemonSocket) : config::UserDaemonSocket(environment);
  }
  if (MeansOff(fixed.admin_socket)) {
    fixed.admin_socket.clear();
  } else if (fixed.admin_socket.empty()) {
    const std::string& runtime = environment["RUNTIME_DIRECTORY"];
    fixed.admin_socket = runtime.empty() ? fixed.socket + ".admin" : runtime + "/admin.sock";
  }
  if (fixed.admin_socket.size() > kMaxSocketBytes) {
    return absl::InvalidArgumentError(fixed.admin_socket +
                                      " is too long for a socket's path: set admin.socket");
  }
  if (!fixed.state_dir.empty()) return absl::OkStatus();
  if (!environment["STATE_DIRECTORY"].empty()) {
    fixed.state_dir = environment["STATE_DIRECTORY"];
  } else if (root) {
    fixed.state_dir = "/var/lib/muster";
  } else if (!environment["XDG_STATE_HOME"].empty()) {
    fixed.state_dir = environment["XDG_STATE_HOME"] + "/muster/" + config::Hostname();
  } else if (!environment["HOME"].empty()) {
    // The hostname is in the path because nodes often share a home directory.
    fixed.state_dir = environment["HOME"] + "/.local/state/muster/" + config::Hostname();
  } else {
    return absl::InvalidArgumentError("HOME is unset: give --state-dir");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Config> LoadConfig(const std::string& path, const config::Variables& flags,
                                  const config::Variables& environment) {
  auto entries = config::ReadTomlFile(path.empty() ? kDefaultFile : path);
  if (path.empty() && absl::IsNotFound(entries.status())) entries.emplace();
  if (!entries.ok()) return entries.status();
  for (const auto& [key, value] : flags) {
    entries->push_back({key, {value}, "--" + absl::StrReplaceAll(key, {{"_", "-"}, {".", "-"}})});
  }

  Config config;
  const std::map<std::string, Setter> setters = SettersOf(config);
  for (const TomlEntry& entry : *entries) {
    const auto setter = setters.find(entry.key);
    if (setter == setters.end()) {
      return absl::InvalidArgumentError(
          absl::StrCat(entry.where, ": no such key; did you mean ",
                       config::Nearest(entry.key, std::views::keys(setters)), "?"));
    }
    if (const absl::Status status = setter->second(entry); !status.ok()) {
      return config::Annotate(entry.where, status);
    }
  }
  for (const TomlEntry& entry : *entries) {
    const bool remote = (entry.key == "admin.listen" && config.fixed.admin_listen) ||
                        (entry.key == "admin.peers" && !config.peers.empty());
    if (remote && config.fixed.cluster_key.empty()) {
      return absl::InvalidArgumentError(entry.where + ": needs admin.cluster_key_file");
    }
  }
  if (absl::Status status = FillDefaults(config.fixed, environment); !status.ok()) return status;
  return config;
}

}  // namespace muster::agent
