#include "client/comm/creation.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/core/failure.h"
#include "collectives/transport/ofi/efa_sysfs.h"
#include "config/hosts.h"
#include "proto/diagnosis/renumbering.h"
#include "proto/net/ip.h"
#include "proto/net/root_info.h"
#include "proto/report/rank_set.h"

namespace muster::client {
namespace {

// The id of a communicator, which is never 0. Members of different releases must derive the same
// id, so the texts that are hashed are part of the wire.
uint64_t DeriveId(absl::string_view text) {
  uint64_t id = 0;
  std::memcpy(&id, net::Sha256(text).data(), sizeof(id));
  return id | 1;
}

// The id of the parent's next child with that description.
uint64_t NextChildId(Communicator& parent, absl::string_view description) {
  const uint64_t kind = DeriveId(absl::StrCat(parent.membership().id(), " ", description));
  return DeriveId(absl::StrCat(kind, " ", parent.CountChild(kind)));
}

template <typename Ranks>
std::vector<uint32_t> InitRanksOf(const Communicator& parent, const Ranks& members) {
  std::vector<uint32_t> ranks;
  ranks.reserve(members.size());
  for (const auto member : members) ranks.push_back(parent.membership().ranks()[member]);
  return ranks;
}

class Stopwatch {
 public:
  explicit Stopwatch(Instant start) : start_(start), last_(start) {}
  void Lap(absl::string_view phase) {
    const Instant now = net::Clock::now();
    absl::StrAppendFormat(&laps_, "%s%s %.1f ms", laps_.empty() ? "" : ", ", phase,
                          Milliseconds(now - std::exchange(last_, now)).count());
  }
  std::string ToString() const {
    return absl::StrFormat("%.1f ms: %s", Milliseconds(last_ - start_).count(), laps_);
  }

 private:
  using Milliseconds = std::chrono::duration<double, std::milli>;
  const Instant start_;
  Instant last_;
  std::string laps_;
};

// The configuration of a shrink's init, but for its root. `ranks` are the survivors.
InitConfig ConfigForSurvivors(const Communicator& parent, const std::vector<uint32_t>& ranks,
                              uint64_t id, uint32_t attempt) {
  const Init& init = *parent.init();
  std::vector<std::string> hosts;
  hosts.reserve(ranks.size());
  for (const uint32_t rank : ranks) hosts.push_back(init.table().host(rank).name);
  InitConfig config = init.config();
  config.rank = std::ranges::find(ranks, config.rank) - ranks.begin();
  config.size = ranks.size();
  config.started = net::Clock::now();
  config.previous_start.reset();
  config.cancel = nullptr;
  config.listens = false;
  config.identity.set_attempt(attempt);
  config.identity.set_init(absl::StrCat("shrink-", absl::Hex(id >> 32, absl::kZeroPad8)));
  config.settings.hosts = config::ListHostsOfRanks(hosts);
  std::string& launch_ranks = config.settings.noted[std::string(diagnosis::kLaunchRanks)];
  launch_ranks = diagnosis::ListLaunchRanks(launch_ranks, ranks);
  config.settings.noted.erase(std::string(config::kMisplaced));  // That was another list.
  config.settings.ring_order = RingOrderAmong(init.config(), ranks);
  config.settings.exec_timeout = parent.membership().exec_timeout();
  return config;
}

}  // namespace

absl::StatusOr<muster_root_info> StartRoot(const muster_options* options) {
  auto config = BeginConfig(options, std::nullopt);
  if (!config.ok()) return config.status();
  std::string ip = config->ip;
  if (ip.empty()) {
    const auto interfaces = config::ListInterfaces();
    if (!interfaces.ok()) return interfaces.status();
    const auto choice = config::ChooseAddress(*interfaces, config->settings.interface, "");
    if (!choice.ok()) return absl::InvalidArgumentError(choice.status().message());
    ip = choice->interface.ip;
    config->zone = choice->interface.name;
    config->log->Info(
        absl::StrCat("advertising ", ip, " on ", choice->interface.name, ": ", choice->why));
  }
  Runtime::Prepare();
  const std::string secret = net::RandomBytes(net::RootInfo::kSecretBytes);
  auto root = root::EmbeddedRoot::Start(
      {.host = ip,
       .ip = config->WithZone(ip),
       .ports = config->settings.ports,
       .credentials = net::Credentials(secret),
       // Keeps the log, and so the caller's callback, until the root is released.
       .log = [log = config->log, write = config->log->ForRoot()](
                  LogLevel level, const std::string& line) { write(level, line); },
       .daemon_sockets = config->settings.daemon_sockets});
  if (!root.ok()) return SetupFailure(*config, root.status());
  const net::RootInfo info{{ip, root->port()}, secret};
  config->log->Info("muster_get_root_info: the root listens on " + ToString(info.address));
  std::move(*root).Detach();
  return std::bit_cast<muster_root_info>(net::EncodeRootInfo(info));
}

Communicator::Result FormWorld(InitConfig config, const Init::OnBegun& on_begun) {
  Stopwatch stopwatch(config.started);
  const config::Settings& settings = config.settings;
  if (settings.transport == "ofi" ||
      (settings.transport == "auto" && collectives::HasEfaDevice())) {
    collectives::Engine::Preload(collectives::TransportKind::kOfi, settings.provider);
  }
  stopwatch.Lap("setup");
  const auto joined = Init::Join(std::move(config), on_begun);
  if (!joined.ok()) return joined.status();
  Init& init = **joined;
  stopwatch.Lap("join");
  if (const uint32_t cores = init.table().host(init.config().rank).cores; cores != 0) {
    init.config().log->Info(absl::StrCat("cores for the ranks of this host: ", cores));
  }

  std::vector<uint32_t> ranks(init.config().size);
  std::iota(ranks.begin(), ranks.end(), 0);
  Communicator::Result world = Communicator::Open(
      *joined, init.table().rendezvous_id, std::move(ranks), init.config().settings.exec_timeout);
  if (!world.ok()) return world;
  stopwatch.Lap("ring");
  if (const auto go = init.Ask(event::RingConnected{}); !go.ok()) return go.status();
  stopwatch.Lap("ready");
  init.config().log->Info("init completed in " + stopwatch.ToString());
  return world;
}

Communicator::Result Split(Communicator& parent, int color, int key) {
  parent.init()->config().log->Info(absl::StrCat("muster_comm_split: rank=", parent.rank(),
                                                 " size=", parent.size(), " color=", color,
                                                 " key=", key));
  using Choice = std::array<int32_t, 2>;
  const Choice own = {color, key};
  std::vector<Choice> choices(parent.size());
  if (absl::Status usable = parent.Check(); !usable.ok()) return usable;
  const absl::Status status = parent.Run({{.kind = collectives::Kind::kSplit,
                                           .type = collectives::DataType::kInt32,
                                           .count = own.size()},
                                          own.data(),
                                          choices.data()});
  const std::optional<v1::Report> failure = ReportOf(status);
  if (!status.ok() && !failure) return status;
  // All ranks of the parent count every split, whatever their color.
  const uint64_t id =
      DeriveId(absl::StrCat(parent.membership().id(), " split ", parent.CountChild(0), " ", color));
  // The all-gather may have succeeded on other members, which would wait for this one in the child.
  if (failure && color != MUSTER_SPLIT_NOCOLOR) {
    parent.init()->Ask(event::FailAlong{id, failure->findings(0)}).IgnoreError();
  }
  if (failure) return status;
  if (color == MUSTER_SPLIT_NOCOLOR) return nullptr;

  std::vector<int> members;
  for (int peer = 0; peer < parent.size(); ++peer) {
    if (choices[peer][0] == color) members.push_back(peer);
  }
  std::ranges::stable_sort(members, {}, [&](int peer) { return choices[peer][1]; });
  return Communicator::Open(parent.init(), id, InitRanksOf(parent, members),
                            parent.membership().exec_timeout());
}

Communicator::Result FormSubgroup(Communicator& parent, std::span<const int> members,
                                  const muster_options* options) {
  if (parent.forked()) return parent.Check();
  const absl::StatusOr<SubgroupOptions> own = ReadSubgroupOptions(options);
  if (!own.ok()) return own.status();
  std::vector<bool> listed(parent.size());
  for (const int member : members) {
    const bool is_rank = member >= 0 && member < parent.size();
    if (!is_rank || listed[member]) {
      return absl::InvalidArgumentError(
          absl::StrCat("ranks has ", member, is_rank ? " twice" : ", which is not a rank"));
    }
    listed[member] = true;
  }
  if (!listed[parent.rank()]) {
    return absl::InvalidArgumentError(
        absl::StrCat("ranks lacks the caller, rank ", parent.rank(), "; only members call this"));
  }
  parent.init()->config().log->Info(absl::StrCat("muster_comm_subgroup: rank=", parent.rank(),
                                                 " size=", parent.size(),
                                                 " members=", members.size(), " name=", own->name));
  const uint64_t id =
      NextChildId(parent, absl::StrCat("subgroup ", absl::StrJoin(members, ","), " ", own->name));
  Init& init = *parent.init();
  const muster_cancel* cancel = own->cancel;
  if (cancel != nullptr) init.Post([=](RankShell& shell) { shell.WatchCancel(id, *cancel); });
  const absl::Cleanup forget = [&] {
    if (cancel != nullptr)
      init.Run([=](RankShell& shell) { shell.ForgetCancel(id); }).IgnoreError();
  };
  return Communicator::Open(parent.init(), id, InitRanksOf(parent, members),
                            own->exec_timeout.value_or(parent.membership().exec_timeout()));
}

Communicator::Result Shrink(Communicator& parent, std::span<const int> excluded) {
  if (parent.forked()) return parent.Check();
  for (const int peer : excluded) {
    if (peer < 0 || peer >= parent.size() || peer == parent.rank()) {
      return absl::InvalidArgumentError(
          absl::StrCat("excluded has ", peer, ", which is ",
                       peer == parent.rank() ? "the caller" : "not a rank"));
    }
  }
  Init& init = *parent.init();
  const auto gone = proto::RankSet::Of({excluded.begin(), excluded.end()});
  init.config().log->Info(absl::StrCat("muster_comm_shrink: rank=", parent.rank(),
                                       " size=", parent.size(), " excluded=", gone.ToString()));
  const std::vector<uint32_t> ranks =
      InitRanksOf(parent, gone.Complement(parent.size()).ToVector());
  const uint64_t id = NextChildId(parent, "shrink " + gone.ToString());
  uint32_t attempt = 0;
  std::shared_ptr<const Hindsight> hindsight;
  const auto read_core = [&](RankShell& shell) {
    attempt = shell.core().attempt();
    hindsight = shell.core().hindsight();
  };
  if (absl::Status read = init.Run(read_core); !read.ok()) return read;
  InitConfig config = ConfigForSurvivors(parent, ranks, id, attempt);
  config.lineage.clear();
  config.predecessors = {{hindsight}, ranks};
  if (config.root.hosted) return FormWorld(std::move(config));

  // An embedded root may have died with an excluded rank, so the lowest survivor starts another.
  config.root.host = net::IpText(init.table().host(ranks[0]).address);
  config.root_is_final = true;
  if (config.rank != 0) {
    const auto located = init.Ask(event::LocateRoot{{}, id, config.identity.init(), ranks});
    if (!located.ok()) return located.status();
    config.root.ports = {located->root_port};
    return FormWorld(std::move(config));
  }
  const auto root = root::EmbeddedRoot::Start({.host = config.root.host,
                                               .ip = config.WithZone(config.root.host),
                                               .ports = config.settings.ports,
                                               .credentials = config.credentials,
                                               .job = config.identity.job(),
                                               .log = config.log->ForRoot(),
                                               .daemon_sockets = config.settings.daemon_sockets});
  if (!root.ok()) return SetupFailure(config, root.status());
  config.root.ports = {root->port()};
  init.Post([id, port = root->port()](RankShell& shell) {
    shell.Dispatch(event::PublishRoot{id, port});
  });
  return FormWorld(std::move(config));
}

}  // namespace muster::client
