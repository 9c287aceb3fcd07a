#include "client/comm/communicator.h"

#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/runtime/fabric_facts.h"
#include "client/runtime/failure.h"
#include "collectives/transport/ofi/efa_sysfs.h"
#include "config/hosts.h"
#include "daemon/root/embedded.h"
#include "proto/net/ip.h"
#include "proto/net/root_info.h"
#include "proto/report/finding.h"
#include "proto/report/text.h"
#include "proto/wire/clock.h"

namespace muster::client {
namespace {

using collectives::Engine;
using collectives::TransportKind;

// Never 0.
uint64_t DeriveId(absl::string_view name) {
  uint64_t id = 0;
  std::memcpy(&id, net::Sha256(name).data(), sizeof(id));
  return id | 1;
}

TransportKind TransportFor(const std::string& setting, bool between_hosts, bool efa) {
  if (setting == "tcp") return TransportKind::kTcp;
  if (setting == "ofi") return TransportKind::kOfi;
  if (!between_hosts) return TransportKind::kShm;
  return efa ? TransportKind::kOfi : TransportKind::kTcp;
}

// A failure before there is a session to report it.
absl::Status SetupFailure(const InitConfig& init, const absl::Status& error) {
  v1::Verdict verdict;
  v1::Report& report = *verdict.mutable_report();
  report.set_job(init.identity.job());
  report.set_attempt(std::max(init.identity.attempt(), 1U));
  report.set_state(proto::state::kFailed);
  report.set_world_size(init.size);
  const bool taken = absl::IsAlreadyExists(error);
  const bool exhausted = absl::IsResourceExhausted(error);
  const std::string owner =
      taken && !init.settings.ports.empty() ? net::PortOwner(init.settings.ports.back()) : "";
  v1::Finding& finding = *report.add_findings() =
      proto::MakeFinding(taken       ? proto::Cause::kPortInUse
                         : exhausted ? proto::Cause::kResourceLimit
                                     : proto::Cause::kLocalError,
                         init.size == 0 ? proto::RankSet() : proto::RankSet::Of({init.rank}),
                         proto::confidence::kObserved,
                         absl::StrCat(error.message(), owner.empty() ? "" : " by ", owner),
                         taken       ? "widen MUSTER_PORT_RANGE, or end that program"
                         : exhausted ? "raise `ulimit -n`"
                                     : "run `muster doctor`");
  finding.add_hosts(proto::Printable(init.settings.host_id));
  absl::Status status = StatusOf(verdict, init.rank);
  init.log->Error(status.message());
  return status;
}

class Stopwatch {
 public:
  explicit Stopwatch(net::Clock::time_point start) : start_(start), last_(start) {}
  void Lap(absl::string_view phase) {
    const net::Clock::time_point now = net::Clock::now();
    absl::StrAppendFormat(&laps_, "%s%s %.1f ms", laps_.empty() ? "" : ", ", phase,
                          Milliseconds(now - std::exchange(last_, now)).count());
  }
  std::string ToString() const {
    return absl::StrFormat("%.1f ms: %s", Milliseconds(last_ - start_).count(), laps_);
  }

 private:
  using Milliseconds = std::chrono::duration<double, std::milli>;
  const net::Clock::time_point start_;
  net::Clock::time_point last_;
  std::string laps_;
};

}  // namespace

absl::StatusOr<muster_root_info> StartRoot(const muster_options* options) {
  auto init = BeginConfig(options, std::nullopt);
  if (!init.ok()) return init.status();
  std::string ip = init->ip;
  if (ip.empty()) {
    const auto interfaces = config::ListInterfaces();
    if (!interfaces.ok()) return interfaces.status();
    const auto choice = config::ChooseAddress(*interfaces, init->settings.interface, "");
    if (!choice.ok()) return absl::InvalidArgumentError(choice.status().message());
    ip = choice->interface.ip;
    init->log->Info(
        absl::StrCat("advertising ", ip, " on ", choice->interface.name, ": ", choice->why));
  }
  ControlThread::Prepare();
  const std::string secret = net::RandomBytes(net::RootInfo::kSecretBytes);
  auto root = root::EmbeddedRoot::Start(
      {.host = ip,
       .ip = ip,
       .ports = init->settings.ports,
       .credentials = net::Credentials(secret),
       // Keeps the log, and so the caller's callback, until the root is released.
       .log = [log = init->log, write = init->log->ForRoot()](
                  LogLevel level, const std::string& line) { write(level, line); }});
  if (!root.ok()) return SetupFailure(*init, root.status());
  const net::RootInfo info{{ip, root->port()}, secret};
  init->log->Info("muster_get_root_info: the root listens on " + ToString(info.address));
  std::move(*root).Detach();
  return std::bit_cast<muster_root_info>(net::EncodeRootInfo(info));
}

Communicator::Result Communicator::Init(InitConfig init) {
  Stopwatch stopwatch(init.started);
  if (init.settings.transport == "ofi" ||
      (init.settings.transport == "auto" && collectives::HasEfaDevice())) {
    Engine::Preload(TransportKind::kOfi, init.settings.provider);
  }
  const auto session = ControlThread::Start(init);
  if (!session.ok()) return SetupFailure(init, session.status());
  stopwatch.Lap("setup");
  auto table = (*session)->Await<absl::StatusOr<Control::TablePtr>>(
      [](Control& control, auto done) { control.Join(std::move(done)); });
  if (!table.ok()) return table.status();
  stopwatch.Lap("join");

  std::unique_ptr<Communicator> world(new Communicator(*session, *table));
  std::vector<uint32_t> ranks(init.size);
  std::iota(ranks.begin(), ranks.end(), 0);
  absl::Status status =
      world->Open((*table)->rendezvous_id, std::move(ranks), static_cast<int>(init.rank));
  if (!status.ok()) return status;
  stopwatch.Lap("ring");
  status = (*session)->Await<absl::Status>(
      [](Control& control, auto done) { control.Ready(std::move(done)); });
  if (!status.ok()) return status;
  stopwatch.Lap("ready");
  init.log->Info("init completed in " + stopwatch.ToString());
  return world;
}

absl::Status Communicator::Open(uint64_t id, std::vector<uint32_t> ranks, int self) {
  const InitConfig& init = session_->init();
  const config::Settings& settings = init.settings;
  auto engine = Engine::Create(
      {.communicator = id,
       .self = self,
       .host_of = proto::DomainsOf(*table_, ranks),
       .ring_order = RingOrder(ranks),
       .cores = static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN)),
       .within_host = TransportFor(settings.transport, false, table_->efa),
       .between_hosts = TransportFor(settings.transport, true, table_->efa),
       .algorithm = settings.algorithm,
       .provider = settings.provider,
       .address = net::IpText(table_->host(init.rank).address),
       .place = PlaceOnHost(*table_, init.rank),
       .fabric = FabricTraitsOf(*table_),
       .tuner_plugin = settings.tuner_plugin,
       .tuner_plugin_borrowed = settings.tuner_plugin_borrowed,
       .log_level = settings.log_level,
       .log = [log = init.log](LogLevel level,
                               const std::string& line) { log->Write(level, line); },
       .request_link =
           [session = session_.get(), id](int peer, collectives::Lane lane) {
             session->Post([=](Control& control) { control.RequestLink(id, peer, lane); });
           }});
  if (!engine.ok()) {
    return session_->Await<absl::Status>(
        [&](Control& control, const auto& done) { done(control.FailToOpen(id, engine.status())); });
  }
  membership_ = std::make_unique<Membership>(table_->rendezvous_id, id, std::move(ranks), self,
                                             *std::move(engine));
  session_->Post([this](Control& control) { control.Open(*membership_); });
  const absl::Status status = membership_->engine().ConnectRing();
  return status.ok() ? status : Explain(status);
}

std::vector<int32_t> Communicator::RingOrder(const std::vector<uint32_t>& ranks) const {
  const std::vector<int32_t>& whole = session_->init().settings.ring_order;
  if (whole.empty()) return {};
  std::vector<int32_t> renumbered(whole.size(), -1);
  for (size_t i = 0; i < ranks.size(); ++i) renumbered[ranks[i]] = static_cast<int32_t>(i);
  std::vector<int32_t> order;
  for (const int32_t rank : whole) {
    if (renumbered[rank] >= 0) order.push_back(renumbered[rank]);
  }
  return order;
}

Communicator::~Communicator() {
  if (!membership_) return;
  session_->Await([this](Control& control, const net::Callback& done) {
    control.Leave(*membership_, /*exiting=*/false, [this, &control, done] {
      control.Close(*membership_);
      done();
    });
  });
}

absl::Status Communicator::Leave() {
  session_->Await([this](Control& control, net::Callback done) {
    control.Leave(*membership_, /*exiting=*/false, std::move(done));
  });
  const absl::Status failure = membership_->failure();
  return failure_reported_ || absl::IsFailedPrecondition(failure) ? absl::OkStatus() : failure;
}

absl::Status Communicator::Check() {
  if (forked()) {
    return absl::FailedPreconditionError(
        "the communicator belongs to the process that this one was forked from");
  }
  if (!membership_->failed()) return absl::OkStatus();
  failure_reported_ = true;
  return membership_->failure();
}

absl::Status Communicator::Run(const collectives::Call& call) {
  if (forked() || membership_->failed()) return Check();
  membership_->Claim();
  const absl::Status status = engine().Run(call);
  return status.ok() || engine().fault() == nullptr ? status : Explain(status);
}

absl::Status Communicator::RunGroup(std::span<const Posted> calls) {
  std::vector<Engine::Posted> posted;
  posted.reserve(calls.size());
  for (const auto& [communicator, call] : calls) {
    if (absl::Status status = communicator->Check(); !status.ok()) {
      // The other calls are not run, and their peers must not take later ones for them.
      for (const Posted& other : calls) other.communicator->FailAlong(*communicator);
      return status;
    }
    communicator->membership_->Claim();
    posted.push_back({&communicator->engine(), call});
  }
  const absl::Status status = Engine::RunGroup(posted);
  if (status.ok()) return status;
  // A failed engine repeats its own error, and the group's is that of the one at fault.
  const auto at_fault = [&](const Posted& posted) {
    Engine& engine = posted.communicator->engine();
    return engine.fault() != nullptr && engine.Run(posted.call) == status;
  };
  const auto culprit = std::ranges::find_if(calls, at_fault);
  if (culprit == calls.end()) return status;
  absl::Status failure = culprit->communicator->Explain(status);
  for (const Posted& posted : calls) {
    Communicator& other = *posted.communicator;
    if (other.engine().fault() != nullptr) other.FailAlong(*culprit->communicator);
  }
  return failure;
}

void Communicator::FailAlong(const Communicator& culprit) {
  if (forked() || culprit.forked() || failure_reported_.exchange(true)) return;
  session_->Await([&](Control& control, const net::Callback& done) {
    control.FailAlong(*membership_, *culprit.membership_);
    done();
  });
}

absl::Status Communicator::Explain(const absl::Status& error) {
  session_->Await([&](Control& control, net::Callback done) {
    control.Explain(*membership_, error, std::move(done));
  });
  const absl::Status failure = Check();
  return failure.ok() ? error : failure;
}

Communicator::Result Communicator::Split(int color, int key) {
  session_->init().log->Info(absl::StrCat("muster_comm_split: rank=", rank(), " size=", size(),
                                          " color=", color, " key=", key));
  using Choice = std::array<int32_t, 2>;
  const Choice own = {color, key};
  std::vector<Choice> choices(size());
  const absl::Status status = Run({{.kind = collectives::Kind::kSplit,
                                    .type = collectives::DataType::kInt32,
                                    .count = own.size()},
                                   own.data(),
                                   choices.data()});
  if (!status.ok()) return status;
  const uint64_t id = DeriveId(absl::StrCat(membership_->id(), " split ", ++splits_, " ", color));
  if (color == MUSTER_SPLIT_NOCOLOR) return nullptr;

  std::vector<int> members;
  for (int peer = 0; peer < size(); ++peer) {
    if (choices[peer][0] == color) members.push_back(peer);
  }
  std::ranges::stable_sort(members, {}, [&](int peer) { return choices[peer][1]; });
  std::vector<uint32_t> ranks;
  ranks.reserve(members.size());
  for (const int peer : members) ranks.push_back(membership_->ranks()[peer]);
  std::unique_ptr<Communicator> child(new Communicator(session_, table_));
  const auto self = static_cast<int>(std::ranges::find(members, rank()) - members.begin());
  if (absl::Status opened = child->Open(id, std::move(ranks), self); !opened.ok()) return opened;
  return child;
}

Communicator::Result Communicator::Shrink(std::span<const int> excluded) {
  if (forked()) return Check();
  for (const int peer : excluded) {
    if (peer < 0 || peer >= size() || peer == rank()) {
      return absl::InvalidArgumentError(absl::StrCat("excluded has ", peer, ", which is ",
                                                     peer == rank() ? "the caller" : "not a rank"));
    }
  }
  const auto gone = proto::RankSet::Of({excluded.begin(), excluded.end()});
  InitConfig init = session_->init();
  std::vector<uint32_t> ranks;
  std::vector<config::HostRun> hosts;
  for (const uint32_t peer : gone.Complement(size()).ToVector()) {
    if (static_cast<int>(peer) == rank()) init.rank = ranks.size();
    const std::string& host = table_->host(ranks.emplace_back(membership_->ranks()[peer])).name;
    if (hosts.empty() || hosts.back().host != host) hosts.push_back({host, 0});
    ++hosts.back().ranks;
  }
  const uint64_t survivors = DeriveId(absl::StrCat(membership_->id(), " shrink ", gone.ToString()));
  const uint64_t id = DeriveId(absl::StrCat(survivors, " ", ++shrinks_[survivors]));
  init.log->Info(absl::StrCat("muster_comm_shrink: rank=", rank(), " size=", size(),
                              " excluded=", gone.ToString()));
  init.size = ranks.size();
  init.started = net::Clock::now();
  init.cancel = nullptr;
  init.listens = false;
  init.identity.set_attempt(session_->control().attempt());
  init.identity.set_init(absl::StrCat("shrink-", absl::Hex(id >> 32, absl::kZeroPad8)));
  init.settings.hosts = config::FormatHosts(hosts);
  init.settings.ring_order = RingOrder(ranks);
  if (init.root.hosted) return Init(std::move(init));

  // An embedded root may have died with an excluded rank, so the lowest survivor starts another.
  init.root.host = net::IpText(table_->host(ranks[0]).address);
  init.root_is_final = true;
  if (init.rank != 0) {
    const auto port = session_->Await<absl::StatusOr<uint16_t>>(
        [&](Control& control, auto done) { control.LocateRoot(id, ranks[0], std::move(done)); });
    if (!port.ok()) return port.status();
    init.root.ports = {*port};
    return Init(std::move(init));
  }
  const auto root = root::EmbeddedRoot::Start({.host = init.root.host,
                                               .ip = init.root.host,
                                               .ports = init.settings.ports,
                                               .credentials = init.credentials,
                                               .job = init.identity.job(),
                                               .log = init.log->ForRoot()});
  if (!root.ok()) return SetupFailure(init, root.status());
  init.root.ports = {root->port()};
  session_->Post([id, port = root->port()](Control& control) { control.PublishRoot(id, port); });
  return Init(std::move(init));
}

void Communicator::Abort() {
  if (forked()) return;
  failure_reported_ = true;
  session_->Await([this](Control& control, const net::Callback& done) {
    control.Abort(*membership_);
    done();
  });
}

void Communicator::Describe(int rank, muster_rank_info& info) const {
  std::call_once(places_once_, [this] {
    places_.domains = proto::DomainsOf(*table_, membership_->ranks());
    places_.local_sizes.resize(std::ranges::max(places_.domains) + 1);
    for (const int32_t domain : places_.domains) {
      places_.local_ranks.push_back(places_.local_sizes[domain]++);
    }
    for (const auto& host : table_->hosts) places_.addresses.push_back(net::IpText(host.address));
  });
  constexpr const char* kTransports[] = {"shm", "tcp", "ofi"};
  const uint32_t init_rank = membership_->ranks()[rank];
  info.host = table_->host(init_rank).name.c_str();
  info.address = places_.addresses[table_->host_of[init_rank]].c_str();
  info.transport =
      rank == this->rank() ? "self" : kTransports[static_cast<int>(engine().TransportTo(rank))];
  info.port = table_->ports[init_rank];
  info.host_index = places_.domains[rank];
  info.local_rank = places_.local_ranks[rank];
  info.local_size = places_.local_sizes[info.host_index];
}

absl::StatusOr<v1::StoreReply> Communicator::Store(v1::StoreRequest request) {
  if (absl::Status status = Check(); !status.ok()) return status;
  auto reply = session_->Await<absl::StatusOr<v1::StoreReply>>([&](Control& control, auto done) {
    control.Store(*membership_, std::move(request), std::move(done));
  });
  if (reply.ok() && !reply->error().empty()) return absl::InvalidArgumentError(reply->error());
  return reply;
}

}  // namespace muster::client
