#include "config/settings.h"

#include <sys/stat.h>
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
#include "config/derived_ports.h"
#include "config/file.h"
#include "config/hosts.h"
#include "config/launcher.h"
#include "config/placement.h"
#include "config/sources.h"
#include "config/text.h"
#include "config/values.h"

namespace muster::config {
namespace {

constexpr absl::string_view kHostedScheme = "musterd://";
constexpr size_t kMaxRootPorts = 32;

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

template <typename Target, typename Parsed>
absl::Status Assign(Target& target, absl::StatusOr<Parsed> parsed) {
  if (!parsed.ok()) return parsed.status();
  target = *std::move(parsed);
  return absl::OkStatus();
}

// A Sources::Parser that stores the result of `parse` in `target`.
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

// Warns of the items of NCCL_SOCKET_IFNAME that NCCL reads otherwise than they were meant.
void CheckNcclsInterfaces(const Value& value, const std::vector<Interface>& interfaces,
                          std::vector<std::string>& warnings) {
  const absl::string_view list = absl::StripPrefix(absl::StripPrefix(value.text, "^"), "=");
  for (const absl::string_view item : absl::StrSplit(list, ',')) {
    if (IsIpAddress(item.substr(0, item.find('/')))) {
      warnings.push_back(absl::StrCat(value.source, ": Muster takes ", Quote(item),
                                      " for the interface with that address, but NCCL does not; "
                                      "write the interface's name"));
    } else if (absl::StrContains(item, ':') &&
               std::ranges::count(interfaces, std::string(item), &Interface::name) != 0) {
      warnings.push_back(absl::StrCat(value.source, ": NCCL reads the alias ", Quote(item), " as ",
                                      Quote(item.substr(0, item.find(':'))),
                                      ", and so does Muster; MUSTER_SOCKET_IFNAME takes an alias"));
    }
  }
}

// A list that matches nothing on this host is an error, so that Sources goes on to the next value.
absl::Status ReadNcclsInterface(const Value& value, const InterfaceLister& list_interfaces,
                                Settings& settings) {
  const absl::StatusOr<std::vector<Interface>> interfaces = list_interfaces();
  if (!interfaces.ok()) return interfaces.status();
  InterfaceFilter filter = settings.interface;
  filter.ifname = FromNcclsInterfaceList(value.text);
  filter.source = value.source;
  if (const auto choice = ChooseAddress(*interfaces, filter, ""); !choice.ok()) {
    // Sources names the variable itself.
    return absl::InvalidArgumentError(
        absl::StripPrefix(choice.status().message(), value.source + "="));
  }
  CheckNcclsInterfaces(value, *interfaces, settings.warnings);
  settings.interface = std::move(filter);
  return absl::OkStatus();
}

absl::Status ReadInterface(const std::string& name, const Value& value, Settings& settings) {
  InterfaceFilter& filter = settings.interface;
  if (name == "HCCL_IF_IP") {
    if (!IsIpAddress(value.text)) return Invalid(value.text, "is not an address");
    filter.ip = value.text;
  } else {
    if (absl::Status status = CheckIfname(value.text); !status.ok()) return status;
    filter.ifname = value.text;
  }
  filter.source = value.source;
  return absl::OkStatus();
}

absl::Status ReadLogLevel(const std::string& name, const Value& value, LogLevel& level) {
  const std::string word = absl::AsciiStrToLower(value.text);
  const bool only_nccls =
      name == "NCCL_DEBUG" && (word == "version" || word == "abort" || word == "none");
  return Assign(level, ParseLogLevel(only_nccls ? "warn" : value.text));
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

// The system's daemon, then each place where this user's own may listen. There are several, because
// a job and the shell that started the daemon often differ in XDG_RUNTIME_DIR.
std::vector<std::string> DefaultDaemonSockets(const Variables& environment) {
  std::vector<std::string> sockets = {std::string(kSystemDaemonSocket)};
  const Variables login = {{"XDG_RUNTIME_DIR", absl::StrCat("/run/user/", geteuid())}};
  for (const std::string& path :
       {UserDaemonSocket(environment), UserDaemonSocket(login), UserDaemonSocket({})}) {
    // Check the owner, because anyone can make a folder in /tmp and pose as this user's daemon.
    struct stat folder{};
    const bool ours =
        lstat(path.substr(0, path.rfind('/')).c_str(), &folder) == 0 && folder.st_uid == geteuid();
    if (ours && std::ranges::find(sockets, path) == sockets.end()) sockets.push_back(path);
  }
  return sockets;
}

absl::Status DeriveRoot(const Launch& launch, const InterfaceLister& list_interfaces,
                        Settings& settings) {
  std::string host = launch.root_host.text;
  if (launch.root_is_here) {
    const auto interfaces = list_interfaces();
    if (!interfaces.ok()) return interfaces.status();
    const auto choice = ChooseAddress(*interfaces, settings.interface, "");
    if (!choice.ok()) return choice.status();
    host = choice->interface.ip;
  }
  if (!launch.root_host_error.ok()) {
    settings.warnings.push_back(absl::StrCat(launch.root_host_error.message(), "; ignoring it"));
  }
  if (host.empty()) return absl::OkStatus();
  if (!IsIpAddress(host)) {
    const auto address = ParseHostPort(host, kDaemonPort);
    if (!address.ok()) return Annotate(launch.root_host.source, Invalid(host, "is not a host"));
    host = address->host;
  }
  settings.root = RootAddress{host, DerivePorts(settings, launch.master_port, kRootPorts)};
  if (!launch.root_is_here) settings.noted.emplace(launch.root_host.source, host);
  return absl::OkStatus();
}

void ReadIdentity(Sources& sources, const Launch& launch, Settings& settings) {
  sources.Read({"MUSTER_WORLD_SIZE"}, Into(settings.world_size, Between(1, kMaxWorldSize)));
  sources.Read({"MUSTER_RANK"}, Into(settings.rank, Between(0, kMaxWorldSize - 1)));
  sources.Read({"MUSTER_ROOT"}, Into(settings.root, ParseRoot));
  sources.Read({"MUSTER_JOB"}, [&](const std::string& name, const Value& value) {
    const auto launchers = launch.values.find(name);
    if (launchers != launch.values.end() && launchers->second.source == value.source) {
      settings.noted.emplace(value.source, value.text);
    }
    return Assign(settings.job, ParseName(value.text));
  });
  sources.Read({"MUSTER_HOST_ID"}, Into(settings.host_id, ParseName));
  settings.step = launch.step.text.substr(0, kMaxNameBytes);
  sources.Read({"MUSTER_ATTEMPT"}, [&](const std::string& name, const Value& value) {
    // A MUSTER_ATTEMPT that the user set replaces the launcher's step as well as its restart count.
    if (absl::StrContains(value.source, name)) settings.step.clear();
    if (ParseInteger(value.text, 0, 0).ok()) {
      settings.warnings.push_back(
          absl::StrCat(value.source,
                       " is 0, which leaves the count to the root; attempts count from 1, so add 1 "
                       "to a count of restarts"));
    }
    return Assign(settings.attempt, Between(0, INT32_MAX)(value.text));
  });
  if (!settings.step.empty()) settings.noted.emplace(launch.step.source, settings.step);
  sources.Read({"MUSTER_TOKEN", "MUSTER_TOKEN_FILE"},
               [&](const std::string& name, const Value& value) {
                 return ReadToken(name, value, settings);
               });
}

void ReadNetwork(Sources& sources, const InterfaceLister& list_interfaces, Settings& settings) {
  sources.Read({"MUSTER_SOCKET_FAMILY", "HCCL_SOCKET_FAMILY", "NCCL_SOCKET_FAMILY"},
               [&](const std::string&, const Value& value) {
                 settings.interface.family_source = value.source;
                 return Assign(settings.interface.family, ParseFamily(value.text));
               });
  sources.Read({"MUSTER_SOCKET_IFNAME", "HCCL_IF_IP", "HCCL_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"},
               [&](const std::string& name, const Value& value) {
                 return name == "NCCL_SOCKET_IFNAME"
                            ? ReadNcclsInterface(value, list_interfaces, settings)
                            : ReadInterface(name, value, settings);
               });
  sources.Read({"MUSTER_PORT_RANGE", "HCCL_HOST_SOCKET_PORT_RANGE", "HCCL_IF_BASE_PORT"},
               [&](const std::string& name, const Value& value) {
                 const auto parse = name == "HCCL_IF_BASE_PORT" ? ParseBasePort : ParsePorts;
                 return Assign(settings.ports, parse(value.text));
               });
  sources.Read({"MUSTER_CONNECT_TIMEOUT", "HCCL_CONNECT_TIMEOUT"},
               Into(settings.connect_timeout, ParseConnectTimeout));
  sources.Read({"MUSTER_EXEC_TIMEOUT", "HCCL_EXEC_TIMEOUT"},
               Into(settings.exec_timeout, ParseExecTimeout));
  sources.Read({"MUSTER_TOPOLOGY"}, Into(settings.topology, ParseTopology));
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
                 // FI_PROVIDER may be a list or an exclusion, which libfabric applies by itself.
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

// A program may start a job of another size than its launcher's, such as a world of one. What the
// launcher says about the placement of its own processes does not apply to that job.
void ForgetPlacementOfAnotherSize(const Settings& settings, Launch& launch) {
  const auto size = launch.values.find("MUSTER_WORLD_SIZE");
  if (size != launch.values.end() &&
      size->second.text == absl::StrCat(settings.world_size.value_or(0)))
    return;
  launch.hosts = {};
  launch.hosts_error = absl::OkStatus();
  launch.single_host = false;
  launch.several_hosts = false;
  launch.starts_root.reset();
}

void ReadHosts(Sources& sources, Launch launch, Settings& settings) {
  // Ranks that are given names may have different ones, although they share a host.
  if (settings.host_id.empty()) {
    settings.host_id = Hostname();
    if (launch.single_host && ExpandHostList(settings.host_id).ok()) {
      launch.hosts = {absl::StrCat(settings.host_id, ":", settings.world_size.value_or(1)),
                      launch.launcher};
    }
  }
  Value given;
  sources.Read({"MUSTER_HOSTS"}, [&](const std::string&, const Value& value) {
    given = value;
    return absl::OkStatus();
  });
  PlaceRanks(given, launch, settings);
}

// `muster run -n` sets MUSTER_RANK beside RANK, and the first wins. So processes that a rank spawns
// with a RANK and WORLD_SIZE of their own would each silently take their parent's place.
std::string ContradictionOfLocalRun(const Variables& options, Variables environment) {
  const std::string& marker = environment["MUSTER_WRAPPER"];
  const std::string& rank = environment["RANK"];
  const std::string& size = environment["WORLD_SIZE"];
  if (options.contains("MUSTER_RANK") || rank.empty() || size.empty() ||
      marker != LocalRunMarker(environment["MUSTER_RANK"], environment["MUSTER_WORLD_SIZE"]) ||
      marker == LocalRunMarker(rank, size)) {
    return "";
  }
  return absl::StrCat("RANK=", Quote(rank), " and WORLD_SIZE=", Quote(size),
                      " contradict MUSTER_RANK=", environment["MUSTER_RANK"],
                      " and MUSTER_WORLD_SIZE=", environment["MUSTER_WORLD_SIZE"],
                      ", which `muster run -n` has set; start a program that spawns its own ranks "
                      "without `muster run -n`, or set both pairs");
}

Variables Noted(const Sources& sources, Variables environment) {
  Variables noted;
  for (const char* name : kNoted) {
    std::string text = sources.Accepted(name);
    if (text.empty()) text = std::string(Trim(environment[name]));
    if (!text.empty()) noted.emplace(name, text.substr(0, kMaxNameBytes));
  }
  if (!sources.Accepted("HCCL_IF_IP").empty()) noted["HCCL_IF_IP"] = "set";  // Hosts all differ.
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

std::string RootListenAddress(const Settings& settings, const std::string& host) {
  // Only an address that is loopback as written keeps the root off the network.
  return IsIpAddress(host) && IsLoopbackHost(host) && !settings.several_hosts ? host : "";
}

std::string LocalRunMarker(absl::string_view rank, absl::string_view world_size) {
  return absl::StrCat("rank ", rank, " of ", world_size);
}

absl::StatusOr<Settings> LoadSettings(const Variables& options, const Variables& environment,
                                      const InterfaceLister& list_interfaces) {
  Launch launch = DetectLaunch(environment);
  Sources sources(options, environment, launch);
  Settings settings;
  settings.launcher = launch.launcher;
  settings.daemon_sockets = DefaultDaemonSockets(environment);
  ReadIdentity(sources, launch, settings);
  ForgetPlacementOfAnotherSize(settings, launch);
  ReadNetwork(sources, list_interfaces, settings);
  ReadCollectives(sources, settings);
  sources.Read({"MUSTER_DEBUG", "NCCL_DEBUG"}, [&](const std::string& name, const Value& value) {
    return ReadLogLevel(name, value, settings.log_level);
  });
  if (!sources.status().ok()) return sources.status();
  settings.starts_root = settings.rank == 0 && !(settings.root && settings.root->hosted);
  settings.noted.merge(Noted(sources, environment));
  if (!settings.root) {
    if (const absl::Status status = DeriveRoot(launch, list_interfaces, settings); !status.ok())
      return status;
    settings.starts_root = launch.starts_root.value_or(settings.starts_root);
    settings.several_hosts = launch.several_hosts;
  }
  ReadHosts(sources, launch, settings);
  settings.identity_error =
      settings.rank ? ContradictionOfLocalRun(options, environment) : launch.no_rank_because;
  std::ranges::copy(sources.warnings(), std::back_inserter(settings.warnings));
  return settings;
}

absl::Status RequireIdentity(const Settings& settings) {
  if (!settings.identity_error.empty()) return absl::InvalidArgumentError(settings.identity_error);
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
