#include "config/settings.h"

#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "config/file.h"
#include "config/hosts.h"
#include "config/launcher.h"
#include "config/sources.h"
#include "config/text.h"

namespace muster::config {
namespace {

using std::chrono::milliseconds;

constexpr absl::string_view kHostedScheme = "musterd://";
constexpr int kFirstDerivedPort = 29800;
constexpr int kDerivedPorts = 4;
constexpr int kDerivedBlocks = 550;
constexpr size_t kMaxRootPorts = 32;
constexpr int kPortsFromBase = 32;

constexpr auto kNoted = std::to_array<const char*>({"MUSTER_ROOT",
                                                    "MUSTER_SOCKET_IFNAME",
                                                    "HCCL_SOCKET_IFNAME",
                                                    "NCCL_SOCKET_IFNAME",
                                                    "MUSTER_SOCKET_FAMILY",
                                                    "HCCL_SOCKET_FAMILY",
                                                    "NCCL_SOCKET_FAMILY",
                                                    "MUSTER_PORT_RANGE",
                                                    "HCCL_HOST_SOCKET_PORT_RANGE",
                                                    "HCCL_IF_BASE_PORT",
                                                    "MUSTER_CONNECT_TIMEOUT",
                                                    "HCCL_CONNECT_TIMEOUT",
                                                    "MUSTER_EXEC_TIMEOUT",
                                                    "HCCL_EXEC_TIMEOUT",
                                                    "MUSTER_TRANSPORT",
                                                    "MUSTER_RAILS",
                                                    "MUSTER_PROVIDER",
                                                    "FI_PROVIDER",
                                                    "MUSTER_ALGO",
                                                    "MUSTER_TUNER_PLUGIN",
                                                    "NCCL_TUNER_PLUGIN",
                                                    "MUSTER_CONFIG",
                                                    "MASTER_ADDR",
                                                    "MASTER_PORT"});

absl::Status Invalid(absl::string_view text, absl::string_view why) {
  return absl::InvalidArgumentError(absl::StrCat(Quote(text), " ", why));
}

template <typename Target, typename Parsed>
absl::Status Assign(Target& target, absl::StatusOr<Parsed> parsed) {
  if (!parsed.ok()) return parsed.status();
  target = *std::move(parsed);
  return absl::OkStatus();
}

// A parser that stores what `parse` makes of the text.
template <typename Target, typename Parse>
Sources::Parser Into(Target& target, Parse parse) {
  return [&target, parse](const std::string&, const Value& value) {
    return Assign(target, parse(value.text));
  };
}

auto Between(int min, int max) {
  return [=](absl::string_view text) -> absl::StatusOr<int> {
    const auto number = ParseInteger(text, min, max);
    if (!number.ok()) return number.status();
    return static_cast<int>(*number);
  };
}

auto OneOf(std::vector<std::string> words) {
  return [words = std::move(words)](absl::string_view text) -> absl::StatusOr<std::string> {
    std::string word = absl::AsciiStrToLower(text);
    if (std::ranges::find(words, word) != words.end()) return word;
    return Invalid(text, "is not one of " + absl::StrJoin(words, ", "));
  };
}

absl::StatusOr<std::string> ParseName(absl::string_view text) {
  if (text.size() <= kMaxNameBytes) return std::string(text);
  return Invalid(text, absl::StrCat("is longer than ", kMaxNameBytes, " bytes"));
}

absl::StatusOr<Family> ParseFamily(absl::string_view text) {
  if (absl::EqualsIgnoreCase(text, "AF_INET")) return Family::kIpv4;
  if (absl::EqualsIgnoreCase(text, "AF_INET6")) return Family::kIpv6;
  return Invalid(text, "is neither AF_INET nor AF_INET6");
}

absl::StatusOr<milliseconds> ParseConnectTimeout(absl::string_view text) {
  auto duration = ParseDuration(text);
  if (duration.ok() && duration->count() == 0) return Invalid(text, "leaves no time to connect");
  return duration;
}

absl::StatusOr<milliseconds> ParseExecTimeout(absl::string_view text) {
  auto duration = ParseDuration(text);
  if (duration.ok() && duration->count() == 0) return kYear;
  // HCCL's users write its maximum, 68 years, for "never".
  if (!duration.ok() && ParseInteger(text, 1, INT32_MAX).ok()) return kYear;
  return duration;
}

absl::StatusOr<std::vector<uint16_t>> ParsePorts(absl::string_view text) {
  std::vector<uint16_t> ports;
  if (absl::EqualsIgnoreCase(text, "auto")) return ports;
  std::vector<bool> seen(UINT16_MAX + 1);
  for (const absl::string_view item : absl::StrSplit(text, ',', absl::SkipWhitespace())) {
    const size_t dash = item.find('-');
    const auto first = ParseInteger(item.substr(0, dash), 1, UINT16_MAX);
    const auto last = ParseInteger(item.substr(dash + 1), first.value_or(1), UINT16_MAX);
    if (!first.ok() || !last.ok()) {
      return Invalid(item, "is not a port or a rising range of ports, such as 60000-60031");
    }
    for (int64_t port = *first; port <= *last; ++port) {
      if (!seen[port]) ports.push_back(static_cast<uint16_t>(port));
      seen[port] = true;
    }
  }
  if (ports.empty()) return Invalid(text, "names no port");
  return ports;
}

absl::StatusOr<std::vector<uint16_t>> ParseBasePort(absl::string_view text) {
  const auto base = ParseInteger(text, 1, UINT16_MAX);
  if (!base.ok()) return base.status();
  const int64_t last = std::min<int64_t>(*base + kPortsFromBase - 1, UINT16_MAX);
  return ParsePorts(absl::StrCat(*base, "-", last));
}

absl::StatusOr<std::vector<int32_t>> ParseRingOrder(absl::string_view text) {
  const std::vector<absl::string_view> items =
      absl::StrSplit(text, absl::ByAnyChar(", \t"), absl::SkipEmpty());
  if (items.empty()) return Invalid(text, "names no rank");
  std::vector<int32_t> order;
  std::vector<bool> seen(items.size());
  for (const absl::string_view item : items) {
    const auto rank = ParseInteger(item, 0, std::ssize(items) - 1);
    if (!rank.ok()) return Annotate("not a permutation of the ranks", rank.status());
    if (seen[*rank]) return Invalid(text, absl::StrCat("has rank ", *rank, " twice"));
    seen[*rank] = true;
    order.push_back(static_cast<int32_t>(*rank));
  }
  return order;
}

absl::StatusOr<std::string> ReadHosts(absl::string_view text) {
  absl::StatusOr<std::string> hosts = std::string(text);
  if (absl::ConsumePrefix(&text, "@")) {
    const std::string path(Trim(text));
    const absl::StatusOr<std::string> content = ReadTextFile(path);
    if (!content.ok()) return content.status();
    hosts = ParseHostFile(*content);
    if (!hosts.ok()) return Annotate(path, hosts.status());
  }
  if (const auto runs = ParseHosts(*hosts, 1); !runs.ok()) return runs.status();
  return hosts;
}

absl::Status ReadToken(const std::string& name, const Value& value, Settings& settings) {
  if (name == "MUSTER_TOKEN") {
    settings.token = std::string(WithoutLineEnding(value.verbatim));
  } else if (absl::Status read = Assign(settings.token, ReadSecretFile(value.text)); !read.ok()) {
    return read;
  }
  if (Trim(settings.token).empty()) return Invalid(value.text, "is empty");
  if (IsPaddedSecret(settings.token)) {
    settings.warnings.push_back(absl::StrCat(
        value.source,
        ": the token has white space, quotes or a byte-order mark around it, which count as part "
        "of it"));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::string>> ParseDaemon(absl::string_view text) {
  if (absl::EqualsIgnoreCase(text, "none")) return std::vector<std::string>();
  if (text.size() >= sizeof(sockaddr_un::sun_path)) {
    return Invalid(text, "is too long for the path of a Unix socket");
  }
  return std::vector{std::string(text)};
}

// A job often lacks the XDG_RUNTIME_DIR of the shell that started the daemon, or the reverse.
std::vector<std::string> DefaultDaemonSockets(const Variables& environment) {
  std::vector<std::string> sockets = {std::string(kSystemDaemonSocket)};
  const Variables login = {{"XDG_RUNTIME_DIR", absl::StrCat("/run/user/", geteuid())}};
  for (const std::string& path :
       {UserDaemonSocket(environment), UserDaemonSocket(login), UserDaemonSocket({})}) {
    // Anyone can make a folder in /tmp, and pose there as this user's daemon.
    struct stat folder{};
    const bool ours =
        lstat(path.substr(0, path.rfind('/')).c_str(), &folder) == 0 && folder.st_uid == geteuid();
    if (ours && std::ranges::find(sockets, path) == sockets.end()) sockets.push_back(path);
  }
  return sockets;
}

// Part of the wire, in effect: ranks of different versions must derive the same ports. The attempt
// is left out, so that a stale rank finds the new root and is told.
std::vector<uint16_t> DerivePorts(const Settings& settings, absl::string_view master_port) {
  uint32_t hash = 2166136261U;  // FNV-1a.
  for (const char c : absl::StrCat(settings.job, "\n", settings.step, "\n", master_port)) {
    hash = (hash ^ static_cast<unsigned char>(c)) * 16777619U;
  }
  int first = kFirstDerivedPort + (static_cast<int>(hash % kDerivedBlocks) * kDerivedPorts);
  if (ParseInteger(master_port, first, first + kDerivedPorts - 1).ok()) {
    first += first == kFirstDerivedPort ? kDerivedPorts : -kDerivedPorts;
  }
  std::vector<uint16_t> ports;
  for (int port = first; port < first + kDerivedPorts; ++port) ports.push_back(port);
  return ports;
}

absl::Status DeriveRoot(const Launch& launch, Settings& settings) {
  std::string host = launch.root_host.text;
  if (launch.root_is_here) {
    const auto interfaces = ListInterfaces();
    if (!interfaces.ok()) return interfaces.status();
    const auto choice = ChooseAddress(*interfaces, settings.interface, "");
    if (!choice.ok()) return choice.status();
    host = choice->interface.ip;
  }
  if (host.empty()) return absl::OkStatus();
  if (!IsIpAddress(host)) {
    const auto address = ParseHostPort(host, kDaemonPort);
    if (!address.ok()) return Annotate(launch.root_host.source, Invalid(host, "is not a host"));
    host = address->host;
  }
  settings.root = RootAddress{host, DerivePorts(settings, launch.master_port)};
  return absl::OkStatus();
}

void ReadIdentity(Sources& sources, const Launch& launch, Settings& settings) {
  sources.Read({"MUSTER_WORLD_SIZE"}, Into(settings.world_size, Between(1, kMaxWorldSize)));
  sources.Read({"MUSTER_RANK"}, Into(settings.rank, Between(0, kMaxWorldSize - 1)));
  sources.Read({"MUSTER_ROOT"}, Into(settings.root, ParseRoot));
  sources.Read({"MUSTER_JOB"}, Into(settings.job, ParseName));
  sources.Read({"MUSTER_HOST_ID"}, Into(settings.host_id, ParseName));
  sources.Read({"MUSTER_HOSTS"}, Into(settings.hosts, ReadHosts));
  settings.step = launch.step.substr(0, kMaxNameBytes);
  sources.Read({"MUSTER_ATTEMPT"}, [&](const std::string& name, const Value& value) {
    // An attempt that is given stands for both the launcher's step and its restart count.
    if (absl::StrContains(value.source, name)) settings.step.clear();
    return Assign(settings.attempt, Between(0, INT32_MAX)(value.text));
  });
  sources.Read({"MUSTER_TOKEN", "MUSTER_TOKEN_FILE"},
               [&](const std::string& name, const Value& value) {
                 return ReadToken(name, value, settings);
               });
}

void ReadNetwork(Sources& sources, Settings& settings) {
  InterfaceFilter& filter = settings.interface;
  sources.Read({"MUSTER_SOCKET_IFNAME", "HCCL_IF_IP", "HCCL_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"},
               [&](const std::string& name, const Value& value) {
                 const bool ip = name == "HCCL_IF_IP";
                 if (ip && !IsIpAddress(value.text))
                   return Invalid(value.text, "is not an address");
                 if (auto status = CheckIfname(value.text); !ip && !status.ok()) return status;
                 (ip ? filter.ip : filter.ifname) = value.text;
                 filter.source = value.source;
                 return absl::OkStatus();
               });
  sources.Read({"MUSTER_SOCKET_FAMILY", "HCCL_SOCKET_FAMILY", "NCCL_SOCKET_FAMILY"},
               Into(filter.family, ParseFamily));
  sources.Read({"MUSTER_PORT_RANGE", "HCCL_HOST_SOCKET_PORT_RANGE", "HCCL_IF_BASE_PORT"},
               [&](const std::string& name, const Value& value) {
                 const auto parse = name == "HCCL_IF_BASE_PORT" ? ParseBasePort : ParsePorts;
                 return Assign(settings.ports, parse(value.text));
               });
  sources.Read({"MUSTER_CONNECT_TIMEOUT", "HCCL_CONNECT_TIMEOUT"},
               Into(settings.connect_timeout, ParseConnectTimeout));
  sources.Read({"MUSTER_EXEC_TIMEOUT", "HCCL_EXEC_TIMEOUT"},
               Into(settings.exec_timeout, ParseExecTimeout));
  sources.Read({"MUSTER_DAEMON"}, Into(settings.daemon_sockets, ParseDaemon));
}

void ReadCollectives(Sources& sources, Settings& settings) {
  sources.Read({"MUSTER_TRANSPORT"},
               Into(settings.transport, OneOf({"auto", "shm", "tcp", "ofi"})));
  sources.Read({"MUSTER_ALGO"},
               Into(settings.algorithm, OneOf({"auto", "ring", "rdh", "mesh", "hier"})));
  sources.Read({"MUSTER_RING_ORDER"}, Into(settings.ring_order, ParseRingOrder));
  sources.Read({"MUSTER_PROVIDER", "FI_PROVIDER"},
               [&](const std::string& name, const Value& value) {
                 // A list or an exclusion names no one provider; libfabric applies it by itself.
                 const bool filter =
                     name == "FI_PROVIDER" && value.text.find_first_of("^,") != std::string::npos;
                 return Assign(settings.provider, ParseName(filter ? "" : value.text));
               });
  sources.Read({"MUSTER_TUNER_PLUGIN", "NCCL_TUNER_PLUGIN"}, [&](const std::string& name,
                                                                 const Value& value) {
    settings.tuner_plugin = absl::EqualsIgnoreCase(value.text, "none") ? "" : value.text;
    settings.tuner_plugin_borrowed = name == "NCCL_TUNER_PLUGIN";
    return absl::OkStatus();
  });
}

// The launcher's placement holds only while its ranks are the job's.
void PlaceHosts(const Launch& launch, Settings& settings) {
  const bool renamed = !settings.host_id.empty();
  if (!renamed) settings.host_id = Hostname();
  const auto size = launch.values.find("MUSTER_WORLD_SIZE");
  if (!settings.hosts.empty() || size == launch.values.end() ||
      size->second.text != absl::StrCat(settings.world_size.value_or(0))) {
    return;
  }
  const bool here = launch.single_host && !renamed && ExpandHostList(settings.host_id).ok();
  settings.hosts = here ? settings.host_id : launch.hosts;
}

void WarnOfShortHostList(Settings& settings) {
  if (settings.hosts.empty() || !settings.world_size) return;
  const auto runs = ParseHosts(settings.hosts, *settings.world_size);
  int placed = 0;
  for (const HostRun& run : runs.value_or(std::vector<HostRun>())) placed += run.ranks;
  if (placed == *settings.world_size) return;
  settings.warnings.push_back(absl::StrCat("the expected hosts (MUSTER_HOSTS) hold only ", placed,
                                           " of ", *settings.world_size, " ranks"));
}

Variables Noted(const Variables& options, const Variables& environment) {
  Variables noted;
  for (const char* name : kNoted) {
    for (const Variables* layer : {&options, &environment}) {
      const auto found = layer->find(name);
      if (found == layer->end() || Trim(found->second).empty()) continue;
      noted.emplace(name, Trim(found->second).substr(0, kMaxNameBytes));
    }
  }
  return noted;
}

}  // namespace

Variables ReadEnvironment() {
  Variables variables;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::pair<std::string, std::string> pair =
        absl::StrSplit(*entry, absl::MaxSplits('=', 1));
    variables.insert(pair);
  }
  return variables;
}

std::string Hostname() {
  std::array<char, kMaxNameBytes + 1> name{};
  return gethostname(name.data(), kMaxNameBytes) == 0 && name[0] != '\0' ? name.data()
                                                                         : "localhost";
}

std::string ToString(const RootAddress& root) {
  std::string text =
      ToString(HostPort{root.host, root.ports.empty() ? uint16_t{0} : root.ports[0]});
  if (root.ports.size() > 1) absl::StrAppend(&text, "-", root.ports.back());
  return root.hosted ? absl::StrCat(kHostedScheme, text) : text;
}

absl::StatusOr<RootAddress> ParseRoot(absl::string_view text) {
  text = Trim(text);
  if (absl::StartsWithIgnoreCase(text, kHostedScheme)) {
    const auto daemon =
        ParseHostPort(absl::StripSuffix(text.substr(kHostedScheme.size()), "/"), kDaemonPort);
    if (!daemon.ok()) return daemon.status();
    return RootAddress{daemon->host, {daemon->port}, /*hosted=*/true};
  }
  if (absl::StrContains(text, "://")) {
    return Invalid(text, "has an unknown scheme; write host:port or musterd://host[:port]");
  }
  const size_t colon = text.rfind(':');
  const auto address = ParseHostPort(text.substr(0, text.find('-', colon)));
  if (!address.ok()) return address.status();
  const auto ports = ParsePorts(text.substr(colon + 1));
  if (!ports.ok()) return ports.status();
  if (ports->size() > kMaxRootPorts) {
    return Invalid(text, absl::StrCat("has more than ", kMaxRootPorts, " ports"));
  }
  return RootAddress{address->host, *ports};
}

std::string UserDaemonSocket(const Variables& environment) {
  const auto runtime = environment.find("XDG_RUNTIME_DIR");
  if (runtime != environment.end() && absl::StartsWith(runtime->second, "/")) {
    return runtime->second + "/muster/musterd.sock";
  }
  return absl::StrCat("/tmp/muster-", geteuid(), "/musterd.sock");
}

absl::StatusOr<LogLevel> ParseLogLevel(absl::string_view text) {
  const std::string word = absl::AsciiStrToLower(text);
  if (word == "error") return LogLevel::kError;
  if (word == "warn" || word == "warning") return LogLevel::kWarn;
  if (word == "info") return LogLevel::kInfo;
  if (word == "trace") return LogLevel::kTrace;
  return Invalid(text, "is not one of error, warn, info, trace");
}

absl::StatusOr<Settings> LoadSettings(const Variables& options, const Variables& environment) {
  const Launch launch = DetectLaunch(environment);
  Sources sources(options, environment, launch);
  Settings settings;
  settings.launcher = launch.launcher;
  settings.daemon_sockets = DefaultDaemonSockets(environment);
  ReadIdentity(sources, launch, settings);
  ReadNetwork(sources, settings);
  ReadCollectives(sources, settings);
  sources.Read({"MUSTER_DEBUG", "NCCL_DEBUG"}, [&](const std::string& name, const Value& value) {
    const bool version = name == "NCCL_DEBUG" && absl::EqualsIgnoreCase(value.text, "VERSION");
    return Assign(settings.log_level, ParseLogLevel(version ? "warn" : value.text));
  });
  if (!sources.status().ok()) return sources.status();
  if (!settings.root) {
    if (const absl::Status status = DeriveRoot(launch, settings); !status.ok()) return status;
  }
  std::ranges::copy(sources.warnings(), std::back_inserter(settings.warnings));
  if (settings.hosts.empty()) {
    settings.warnings.insert(settings.warnings.end(), launch.warnings.begin(),
                             launch.warnings.end());
  }
  PlaceHosts(launch, settings);
  WarnOfShortHostList(settings);
  settings.noted = Noted(options, environment);
  return settings;
}

absl::Status RequireIdentity(const Settings& settings) {
  if (!settings.rank || !settings.world_size || !settings.root) {
    std::vector<absl::string_view> missing;
    if (!settings.rank) missing.emplace_back("MUSTER_RANK");
    if (!settings.world_size) missing.emplace_back("MUSTER_WORLD_SIZE");
    if (!settings.root) missing.emplace_back("MUSTER_ROOT (host:port of rank 0)");
    const std::string names = absl::StrJoin(missing, ", ");
    if (settings.launcher.empty()) {
      return absl::InvalidArgumentError(
          absl::StrCat("no launcher was detected: set ", names,
                       ", or start the program with `muster run -n N`"));
    }
    return absl::InvalidArgumentError(
        absl::StrCat("under ", settings.launcher, ", set ", names, " for every rank",
                     settings.launcher == "Open MPI" ? ", with mpirun -x" : ""));
  }
  if (*settings.rank >= *settings.world_size) {
    return absl::InvalidArgumentError(
        absl::StrCat("rank ", *settings.rank, " (MUSTER_RANK) is not below the world size ",
                     *settings.world_size, " (MUSTER_WORLD_SIZE)",
                     settings.launcher.empty() ? "" : " under ", settings.launcher));
  }
  return absl::OkStatus();
}

}  // namespace muster::config
