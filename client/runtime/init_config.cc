#include "client/runtime/init_config.h"

#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <map>
#include <mutex>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/runtime/daemon_socket.h"
#include "client/runtime/fabric_facts.h"
#include "client/runtime/process_watch.h"
#include "client/runtime/processors.h"
#include "config/zone.h"
#include "proto/net/fork.h"
#include "proto/net/root_info.h"
#include "proto/net/socket.h"
#include "proto/process/program.h"
#include "proto/report/text.h"
#include "proto/wire/framing.h"

namespace muster::client {
namespace {

// A longer value goes into the hello as a hash, since a hello must be small.
constexpr size_t kMaxSettingBytes = 16 << 10;

// A later release's struct is longer, and an earlier one's shorter.
absl::StatusOr<muster_options> ReadOptions(const muster_options* given) {
  constexpr size_t kFirstSize = offsetof(muster_options, cancel) + sizeof(void*);
  constexpr size_t kMaxSize = 4096;
  muster_options options = {};
  if (given == nullptr) return options;
  if (given->size < kFirstSize || given->size > kMaxSize) {
    return absl::InvalidArgumentError(
        absl::StrCat("options.size is ", given->size, "; start from MUSTER_OPTIONS_INIT"));
  }
  std::memcpy(&options, given, std::min(given->size, sizeof(options)));
  for (size_t at = sizeof(options); at < given->size; ++at) {
    if (reinterpret_cast<const char*>(given)[at] != 0) {
      return absl::InvalidArgumentError(
          "the options set a field of a later Muster than " MUSTER_VERSION);
    }
  }
  if (options.name != nullptr && std::strlen(options.name) > config::kMaxNameBytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("options.name is longer than ", config::kMaxNameBytes, " bytes"));
  }
  return options;
}

config::Variables AsVariables(const muster_options& options) {
  config::Variables variables;
  for (const auto& [name, value] : {std::pair{"MUSTER_JOB", options.job},
                                    {"MUSTER_ROOT", options.root},
                                    {"MUSTER_HOSTS", options.hosts},
                                    {"MUSTER_HOST_ID", options.host_id},
                                    {"MUSTER_SOCKET_IFNAME", options.socket_ifname},
                                    {"MUSTER_PORT_RANGE", options.port_range},
                                    {"MUSTER_TRANSPORT", options.transport},
                                    {"MUSTER_PROVIDER", options.provider},
                                    {"MUSTER_ALGO", options.algo},
                                    {"MUSTER_RING_ORDER", options.ring_order},
                                    {"MUSTER_TOKEN", options.token},
                                    {"MUSTER_DEBUG", options.debug}}) {
    if (value != nullptr) variables[name] = value;
  }
  if (options.connect_timeout_ms != 0) {
    variables["MUSTER_CONNECT_TIMEOUT"] = absl::StrCat(options.connect_timeout_ms, "ms");
  }
  if (options.exec_timeout_ms != 0) {
    variables["MUSTER_EXEC_TIMEOUT"] = absl::StrCat(options.exec_timeout_ms, "ms");
  }
  if (options.world_size != 0) {
    variables["MUSTER_RANK"] = absl::StrCat(options.rank);
    variables["MUSTER_WORLD_SIZE"] = absl::StrCat(options.world_size);
  }
  return variables;
}

// Counted for each rank, so that ranks may be threads of one process. A forked child goes on from
// its parent's count, so that its first init is not taken for a second claim to the parent's.
uint64_t CountInit(const InitConfig& init) {
  static auto* const counts = new std::map<std::pair<std::string, uint32_t>, uint64_t>;
  const std::lock_guard lock(net::ForkLock());
  return ++(*counts)[{init.identity.job(), init.rank}];
}

// Whether this rank's previous init had the same root and another secret.
bool FollowsAnotherSecret(const InitConfig& init) {
  static auto* const latest = new std::map<std::pair<std::string, uint32_t>, net::Credentials>;
  const std::lock_guard lock(net::ForkLock());
  const auto entry = latest->try_emplace({ToString(init.root), init.rank}, init.credentials).first;
  return std::exchange(entry->second, init.credentials) != init.credentials;
}

// When the previous init of the same lineage began, if there was one.
std::optional<net::Clock::time_point> PreviousStart(const InitConfig& init) {
  static auto* const starts = new std::map<std::string, std::optional<net::Clock::time_point>>;
  const std::lock_guard lock(net::ForkLock());
  return std::exchange((*starts)[init.lineage], init.started);
}

absl::Status Complete(InitConfig& init, absl::string_view call) {
  if (config::NeedsZone(init.root.host)) {
    // A setting that only rules interfaces out does not say on which one the root is.
    absl::StatusOr<std::string> zone =
        config::ZoneOfRoot(init.root.host, init.ip.empty() ? "" : init.zone);
    if (!zone.ok()) return zone.status();
    init.zone = *std::move(zone);
  }
  const config::Settings& settings = init.settings;
  if (!settings.ring_order.empty() && settings.ring_order.size() != init.size) {
    return absl::InvalidArgumentError(absl::StrCat(
        "MUSTER_RING_ORDER has ", settings.ring_order.size(), " ranks, and the job ", init.size));
  }
  init.log->Info(absl::StrCat(call, ": rank=", init.rank, " size=", init.size,
                              " root=", ToString(init.root), " job=", init.identity.job(),
                              " attempt=", init.identity.attempt(), " init=", init.identity.init(),
                              " host=", settings.host_id, " transport=", settings.transport,
                              " timeout=", proto::FormatDuration(settings.connect_timeout),
                              settings.launcher.empty() ? "" : " launcher=", settings.launcher));
  return absl::OkStatus();
}

// Memory passes over abstract Unix sockets, which reach as far as the network namespace.
uint64_t MemoryDomain(const std::string& host) {
  std::string boot;
  std::getline(std::ifstream("/proc/sys/kernel/random/boot_id"), boot);
  struct stat network = {};
  if (boot.empty() || stat("/proc/thread-self/ns/net", &network) != 0) return net::RandomId();
  uint64_t domain = 0;
  std::memcpy(&domain, net::Sha256(absl::StrCat(boot, " ", network.st_ino, " ", host)).data(),
              sizeof(domain));
  return domain;
}

void Add(google::protobuf::RepeatedPtrField<v1::Setting>& list, const std::string& name,
         absl::string_view value) {
  if (value.empty()) return;
  v1::Setting& setting = *list.Add();
  setting.set_name(name);
  setting.set_value(value.size() <= kMaxSettingBytes
                        ? proto::Printable(value)
                        : proto::kHashedSettingPrefix +
                              absl::BytesToHexString(net::Sha256(value).substr(0, 8)));
}

v1::Hello HelloFor(const InitConfig& init) {
  const config::Settings& settings = init.settings;
  v1::Hello hello;
  *hello.mutable_identity() = init.identity;
  hello.set_rank(init.rank);
  hello.set_world_size(init.size);
  hello.set_incarnation(net::RandomId());
  hello.set_host(proto::Printable(settings.host_id));
  hello.set_memory_domain(MemoryDomain(settings.host_id));
  hello.set_pid(getpid());
  *hello.mutable_processors() = ReadProcessors();
  *hello.mutable_program() = process::DescribeProgram(process::OwnCommand(), MUSTER_VERSION);
  v1::Profile& profile = *hello.mutable_profile();
  profile.set_protocol(proto::kProtocol);
  profile.set_version(MUSTER_VERSION);
  profile.set_edition(collectives::kEdition);
  profile.set_topology(proto::Printable(settings.topology));
  DescribeFabric(settings, profile);
  profile.set_knows_hosts(!settings.hosts.empty());
  Add(*profile.mutable_agreed(), "MUSTER_TRANSPORT", settings.transport);
  Add(*profile.mutable_agreed(), "MUSTER_ALGO", settings.algorithm);
  Add(*profile.mutable_agreed(), "MUSTER_RING_ORDER", absl::StrJoin(settings.ring_order, ","));
  if (settings.transport == "ofi")
    Add(*profile.mutable_agreed(), "MUSTER_PROVIDER", settings.provider);
  for (const auto& [name, value] : settings.noted) Add(*profile.mutable_noted(), name, value);
  return hello;
}

uint64_t DescriptorLimit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return limit.rlim_cur;
}

}  // namespace

std::string InitConfig::WithZone(const std::string& host) const {
  const bool lacks =
      !zone.empty() && config::NeedsZone(host) && host.find('%') == std::string::npos;
  return lacks ? absl::StrCat(host, "%", zone) : host;
}

absl::StatusOr<InitConfig> BeginConfig(const muster_options* given, std::optional<int> rank) {
  const auto options = ReadOptions(given);
  if (!options.ok()) return options.status();
  InitConfig init;
  auto settings = config::LoadSettings(AsVariables(*options), config::ReadEnvironment());
  if (!settings.ok()) return settings.status();
  init.settings = *std::move(settings);
  if (!rank) rank = init.settings.rank;
  init.log =
      std::make_shared<Log>(init.settings.log_level, rank ? absl::StrCat("rank ", *rank, ": ") : "",
                            options->log, options->log_context);
  for (const std::string& warning : init.settings.warnings) init.log->Warn(warning);
  init.cancel = options->cancel;
  init.identity.set_job(proto::Printable(init.settings.job));
  if (options->name != nullptr) init.identity.set_init(proto::Printable(options->name));

  if (init.settings.interface.source.empty()) return init;
  const auto interfaces = config::ListInterfaces();
  if (!interfaces.ok()) return interfaces.status();
  const auto choice = config::ChooseAddress(*interfaces, init.settings.interface, "");
  if (!choice.ok()) return absl::InvalidArgumentError(choice.status().message());
  if (config::NeedsZone(choice->interface.ip)) init.zone = choice->interface.name;
  if (!init.settings.interface.LeavesChoiceToRoute()) {
    if (!choice->warning.empty()) init.log->Warn(choice->warning);
    init.ip = choice->interface.ip;
    init.log->Info(
        absl::StrCat("advertising ", init.ip, " on ", choice->interface.name, ": ", choice->why));
  }
  return init;
}

absl::StatusOr<InitConfig> ConfigFromEnvironment(const muster_options* options) {
  auto init = BeginConfig(options, std::nullopt);
  if (!init.ok()) return init;
  const config::Settings& settings = init->settings;
  if (absl::Status known = config::RequireIdentity(settings); !known.ok()) return known;
  init->rank = *settings.rank;
  init->size = *settings.world_size;
  init->root = *settings.root;
  init->listens = settings.starts_root;
  init->credentials = net::Credentials(settings.token);
  init->follows_another_secret = FollowsAnotherSecret(*init);
  v1::Identity& identity = init->identity;
  if (identity.job().empty()) identity.set_job(ToString(init->root));
  identity.set_step(settings.step);
  identity.set_attempt(settings.attempt);
  if (identity.init().empty()) {
    identity.set_init(absl::StrCat(CountInit(*init)));
    // A process that replaces a dead rank can join an init that has a name. It cannot join a
    // numbered one, since it counts from 1.
    init->lineage = absl::StrCat(identity.job(), " ", identity.step(), " ", identity.attempt(), " ",
                                 ToString(init->root), " ", init->size, " ", init->rank);
    init->previous_start = PreviousStart(*init);
  }
  if (absl::Status status = Complete(*init, "muster_comm_init_env"); !status.ok()) return status;
  if (init->credentials.empty() && init->rank == 0 && identity.init() == "1") {
    init->log->Warn("the job has no MUSTER_TOKEN, so whoever can reach its root may join it");
  }
  return init;
}

absl::StatusOr<InitConfig> ConfigFromRootInfo(int size, const muster_root_info& bytes, int rank,
                                              const muster_options* options) {
  if (size < 1 || size > config::kMaxWorldSize) {
    return absl::InvalidArgumentError(
        absl::StrCat("size is ", size, "; it must be from 1 to ", config::kMaxWorldSize));
  }
  if (rank < 0 || rank >= size) {
    return absl::InvalidArgumentError(
        absl::StrCat("rank is ", rank, "; with size ", size, " it must be from 0 to ", size - 1));
  }
  const auto info = net::DecodeRootInfo({bytes.bytes, sizeof(bytes.bytes)});
  if (!info.ok()) return info.status();
  auto init = BeginConfig(options, rank);
  if (!init.ok()) return init;
  init->rank = rank;
  init->size = size;
  init->root = {.host = info->address.host, .ports = {info->address.port}};
  init->root_is_final = true;
  init->credentials = net::Credentials(info->secret);
  // The launcher's hosts are those of its own ranks.
  if (init->settings.world_size &&
      (init->settings.world_size != size || init->settings.rank != rank)) {
    init->settings.hosts.clear();
  }
  if (init->identity.job().empty()) init->identity.set_job(ToString(init->root));
  if (init->identity.init().empty()) init->identity.set_init("1");
  if (absl::Status status = Complete(*init, "muster_comm_init_root_info"); !status.ok()) {
    return status;
  }
  return init;
}

RankConfig RankConfigFor(const InitConfig& init) {
  const config::Settings& settings = init.settings;
  const config::Family family = settings.interface.family;
  RankConfig config{.hello = HelloFor(init),
                    .root = init.root,
                    .root_is_final = init.root_is_final,
                    .follows_another_secret = init.follows_another_secret,
                    .has_relay = !FindDaemonSocket(settings).empty(),
                    .family = family == config::Family::kAny    ? AF_UNSPEC
                              : family == config::Family::kIpv4 ? AF_INET
                                                                : AF_INET6,
                    .ip = init.ip,
                    .interface = settings.interface,
                    .connect_timeout = settings.connect_timeout,
                    .expected_hosts = settings.hosts,
                    .predecessors = init.predecessors,
                    .descriptor_limit = DescriptorLimit,
                    .watch_listener = WatchListener};
  if (init.rank == 0 && absl::StrJoin(settings.ring_order, ",").size() > kMaxSettingBytes) {
    config.long_ring_order = settings.ring_order;
  }
  return config;
}

absl::StatusOr<SubgroupOptions> ReadSubgroupOptions(const muster_options* options) {
  absl::StatusOr<muster_options> read = ReadOptions(options);
  if (!read.ok()) return read.status();
  const char* name = std::exchange(read->name, nullptr);
  const int64_t timeout_ms = std::exchange(read->exec_timeout_ms, 0);
  if (timeout_ms < 0) return absl::InvalidArgumentError("options.exec_timeout_ms is negative");
  if (!AsVariables(*read).empty() || read->log != nullptr) {
    return absl::InvalidArgumentError(
        "of the options, a subgroup takes only name, exec_timeout_ms and cancel");
  }
  return SubgroupOptions{
      name == nullptr ? "" : name,
      timeout_ms == 0 ? std::nullopt : std::optional(BoundedDuration(timeout_ms)), read->cancel};
}

}  // namespace muster::client
