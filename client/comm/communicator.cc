#include "client/comm/communicator.h"

#include <unistd.h>

#include <algorithm>

#include "client/core/failure.h"
#include "client/runtime/fabric_facts.h"
#include "config/text.h"
#include "proto/net/ip.h"
#include "proto/wire/timeouts.h"

namespace muster::client {
namespace {

using collectives::Engine;
using collectives::Fault;
using collectives::TransportKind;
using proto::Cause;

TransportKind TransportFor(const std::string& setting, bool between_hosts, bool efa) {
  if (setting == "tcp") return TransportKind::kTcp;
  if (setting == "ofi") return TransportKind::kOfi;
  if (!between_hosts) return TransportKind::kShm;
  return efa ? TransportKind::kOfi : TransportKind::kTcp;
}

collectives::EngineOptions EngineOptionsFor(Init& init, uint64_t id,
                                            const std::vector<uint32_t>& ranks, int self) {
  const InitConfig& config = init.config();
  const config::Settings& settings = config.settings;
  const proto::ClusterTable& table = init.table();
  const proto::ClusterTable::Host& host = table.host(config.rank);
  return {.communicator = id,
          .self = self,
          .edition = table.edition,
          .host_of = proto::DomainsInNetworkOrder(table, ranks),
          .shown_ranks = id == table.rendezvous_id ? std::vector<uint32_t>() : ranks,
          .ring_order = RingOrderAmong(config, ranks),
          // The table has no count if the root, or a rank of this host, is of release 0.1.0. Such a
          // rank counts every processor of the host, and this one must choose the same algorithms.
          .cores = static_cast<int>(host.cores != 0 ? host.cores : sysconf(_SC_NPROCESSORS_ONLN)),
          .within_host = TransportFor(settings.transport, false, table.efa),
          .between_hosts = TransportFor(settings.transport, true, table.efa),
          .algorithm = settings.algorithm,
          .provider = settings.provider,
          .address = net::IpText(host.address),
          .place = PlaceOnHost(table, config.rank),
          .fabric = FabricTraitsOf(table),
          .tuner_plugin = settings.tuner_plugin,
          .tuner_plugin_borrowed = settings.tuner_plugin_borrowed,
          .log_level = settings.log_level,
          .log = [log = config.log](LogLevel level,
                                    const std::string& line) { log->Write(level, line); },
          .request_link =
              [&init, id](int peer, collectives::Lane lane, bool tentative) {
                init.Post([=](RankShell& shell) { shell.RequestLink(id, peer, lane, tentative); });
              }};
}

Cause CauseOf(const Fault& fault) {
  if (fault.kind == Fault::Kind::kResource) return Cause::kResourceLimit;
  if (fault.kind == Fault::Kind::kUnavailable) return Cause::kTransportUnavailable;
  if (fault.peer < 0) return Cause::kLocalError;
  if (fault.kind == Fault::Kind::kMismatch) return Cause::kCollectiveMismatch;
  return fault.kind == Fault::Kind::kLink ? Cause::kLinkDown : Cause::kLocalError;
}

}  // namespace

std::vector<int32_t> RingOrderAmong(const InitConfig& config, const std::vector<uint32_t>& ranks) {
  const std::vector<int32_t>& whole = config.settings.ring_order;
  if (whole.empty()) return {};
  std::vector<int32_t> renumbered(whole.size(), -1);
  for (size_t i = 0; i < ranks.size(); ++i) renumbered[ranks[i]] = static_cast<int32_t>(i);
  std::vector<int32_t> order;
  for (const int32_t rank : whole) {
    if (renumbered[rank] >= 0) order.push_back(renumbered[rank]);
  }
  return order;
}

Communicator::Result Communicator::Open(std::shared_ptr<Init> init, uint64_t id,
                                        std::vector<uint32_t> ranks, Duration exec_timeout) {
  const auto self = static_cast<int>(std::ranges::find(ranks, init->config().rank) - ranks.begin());
  auto engine = Engine::Create(EngineOptionsFor(*init, id, ranks, self));
  if (!engine.ok()) {
    return init
        ->Ask(event::LocalFailure{.communicator = id,
                                  .cause = Cause::kLocalError,
                                  .detail = std::string(engine.status().message()),
                                  .advice = "correct that setting"})
        .status();
  }
  std::unique_ptr<Communicator> communicator(new Communicator(
      std::move(init), id, std::move(ranks), self, exec_timeout, *std::move(engine)));
  const absl::Status status = communicator->membership_.ConnectRing();
  if (!status.ok()) return communicator->Report(status);
  return communicator;
}

Communicator::Communicator(std::shared_ptr<Init> init, uint64_t id, std::vector<uint32_t> ranks,
                           int self, Duration exec_timeout, std::unique_ptr<Engine> engine)
    : init_(std::move(init)),
      membership_(id, std::move(ranks), self, exec_timeout, std::move(engine)),
      requests_(std::make_shared<RequestQueue>(
          membership_, [this](const absl::Status& error) { return Explain(error); })) {
  init_->Post([this](RankShell& shell) { shell.Open(membership_); });
}

Communicator::~Communicator() {
  if (!left_) Leave().IgnoreError();
  init_->Run([this](RankShell& shell) { shell.Close(membership_); }).IgnoreError();
}

absl::Status Communicator::Leave() {
  left_ = true;
  if (!requests_->Drain(timeouts::kFarewellWait)) {
    AbortBecause("it destroyed the communicator before its requests had finished");
  }
  requests_->Close();
  init_->Ask(event::Leave{.communicator = membership_.id()}).IgnoreError();
  const absl::Status failure = membership_.failure();
  // FailedPrecondition says only that the process is exiting.
  const bool reported = failure_reported_ || requests_->failure_reported();
  return reported || absl::IsFailedPrecondition(failure) ? absl::OkStatus() : failure;
}

absl::Status Communicator::Check() {
  if (forked()) {
    return absl::FailedPreconditionError(
        "the communicator belongs to the process that this one was forked from");
  }
  if (!membership_.failed()) return absl::OkStatus();
  failure_reported_ = true;
  return membership_.failure();
}

absl::Status Communicator::Run(const collectives::Call& call) {
  if (forked() || membership_.failed()) return Check();
  if (!requests_->idle()) return RunAsRequests({{{this, call}}});
  const TimedCall timed;
  membership_.Enter(timed);
  const absl::Status status = engine().Run(call);
  return status.ok() || engine().fault() == nullptr ? status : Report(status);
}

absl::Status Communicator::Start(const std::shared_ptr<Request>& request, bool awaited) {
  if (forked() || membership_.failed()) return Check();
  absl::Status paired = CheckOwnTransfers(*request, rank());
  if (!paired.ok()) return paired;
  membership_.Claim();
  requests_->Start(request, awaited);
  return absl::OkStatus();
}

absl::Status Communicator::RunAsRequests(std::span<const Posted> calls) {
  std::map<Communicator*, std::shared_ptr<Request>> requests;
  for (const auto& [communicator, call] : calls) {
    std::shared_ptr<Request>& request = requests[communicator];
    if (request == nullptr) request = std::make_shared<Request>();
    request->Add(call, communicator->size());
  }
  for (const auto& [communicator, request] : requests) {
    absl::Status paired = CheckOwnTransfers(*request, communicator->rank());
    if (!paired.ok()) return paired;
  }
  for (const auto& [communicator, request] : requests) {
    communicator->requests_->Start(request, /*awaited=*/requests.size() == 1);
  }
  absl::Status failure;
  for (const auto& [communicator, request] : requests) {
    const absl::Status status = communicator->requests_->Wait(*request);
    if (status.ok() || !failure.ok()) continue;
    failure = status;
    for (const auto& [other, unfinished] : requests) {
      if (!unfinished->done()) other->FailAlong(*communicator);
    }
  }
  return failure;
}

absl::Status Communicator::RunGroup(std::span<const Posted> calls) {
  for (const auto& [communicator, call] : calls) {
    if (absl::Status status = communicator->Check(); !status.ok()) {
      // The other calls are not run, and their peers must not take later ones for them.
      for (const Posted& other : calls) other.communicator->FailAlong(*communicator);
      return status;
    }
  }
  const auto has_requests = [](const Posted& posted) {
    return !posted.communicator->requests_->idle();
  };
  if (std::ranges::any_of(calls, has_requests)) return RunAsRequests(calls);
  const TimedCall timed;
  std::vector<Engine::Posted> posted;
  posted.reserve(calls.size());
  for (const auto& [communicator, call] : calls) {
    communicator->membership_.Enter(timed);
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
  absl::Status failure = culprit->communicator->Report(status);
  for (const Posted& posted : calls) {
    Communicator& other = *posted.communicator;
    if (other.engine().fault() != nullptr) other.FailAlong(*culprit->communicator);
  }
  return failure;
}

void Communicator::FailAlong(const Communicator& culprit) {
  if (forked() || culprit.forked() || failure_reported_.exchange(true)) return;
  const absl::Status failure = culprit.membership_.failure();
  const std::optional<v1::Report> report = ReportOf(failure);
  init_
      ->Ask(report ? Event(event::FailAlong{membership_.id(), report->findings(0)})
                   : Event(event::LocalFailure{.communicator = membership_.id(),
                                               .cause = Cause::kLocalError,
                                               .detail = std::string(failure.message())}))
      .IgnoreError();
}

absl::Status Communicator::Explain(const absl::Status& error) {
  const Fault fault = engine().fault() == nullptr ? Fault() : *engine().fault();
  const Cause cause = CauseOf(fault);
  const std::string detail(error.message());
  const bool involves_peer = cause == Cause::kCollectiveMismatch || cause == Cause::kLinkDown;
  init_
      ->Ask(involves_peer
                ? Event(event::LinkFailed{{},
                                          membership_.id(),
                                          membership_.ranks()[fault.peer],
                                          cause,
                                          detail,
                                          fault.advice})
                : Event(event::LocalFailure{{}, membership_.id(), cause, detail, fault.advice}))
      .IgnoreError();
  return membership_.failed() ? membership_.failure() : error;
}

absl::Status Communicator::Report(const absl::Status& error) {
  absl::Status failure = Explain(error);
  if (membership_.failed()) failure_reported_ = true;
  return failure;
}

absl::Status Communicator::SetExecTimeout(Duration timeout) {
  if (forked()) return Check();
  if (timeout < Duration(0)) return absl::InvalidArgumentError("timeout_ms is negative");
  timeout = timeout == Duration(0) ? membership_.exec_timeout()
                                   : std::min<Duration>(timeout, config::kYear);
  requests_->SetStreamTimeout(timeout);
  return init_->Ask(event::SetExecTimeout{membership_.id(), timeout}).status();
}

void Communicator::Abort() {
  if (forked()) return;
  failure_reported_ = true;
  AbortBecause("it called muster_comm_abort");
}

void Communicator::AbortBecause(std::string detail) {
  init_
      ->Ask(event::LocalFailure{
          .communicator = membership_.id(), .cause = Cause::kAborted, .detail = std::move(detail)})
      .IgnoreError();
}

uint64_t Communicator::CountChild(uint64_t kind) {
  const std::lock_guard lock(children_mutex_);
  return ++children_[kind];
}

void Communicator::Describe(int rank, muster_rank_info& info) const {
  const proto::ClusterTable& table = init_->table();
  std::call_once(places_once_, [&] {
    places_.domains = proto::DomainsOf(table, membership_.ranks());
    places_.local_sizes.resize(std::ranges::max(places_.domains) + 1);
    for (const int32_t domain : places_.domains) {
      places_.local_ranks.push_back(places_.local_sizes[domain]++);
    }
    for (const auto& host : table.hosts) places_.addresses.push_back(net::IpText(host.address));
  });
  constexpr const char* kTransports[] = {"shm", "tcp", "ofi"};
  const uint32_t init_rank = membership_.ranks()[rank];
  info.host = table.host(init_rank).name.c_str();
  info.address = places_.addresses[table.host_of[init_rank]].c_str();
  info.transport =
      rank == this->rank() ? "self" : kTransports[static_cast<int>(engine().TransportTo(rank))];
  info.port = table.ports[init_rank];
  info.host_index = places_.domains[rank];
  info.local_rank = places_.local_ranks[rank];
  info.local_size = places_.local_sizes[info.host_index];
}

absl::StatusOr<v1::StoreReply> Communicator::Store(v1::StoreRequest request) {
  if (absl::Status status = Check(); !status.ok()) return status;
  auto reply =
      init_->Ask(event::Store{.communicator = membership_.id(), .operation = std::move(request)});
  if (!reply.ok()) return reply.status();
  if (!reply->store.error().empty()) return absl::InvalidArgumentError(reply->store.error());
  return std::move(reply->store);
}

}  // namespace muster::client
