#include "client/comm/rank_shell.h"

#include "absl/strings/str_cat.h"
#include "client/runtime/daemon_socket.h"
#include "config/observing.h"
#include "proto/archive/user_folder.h"
#include "proto/report/finding.h"
#include "proto/wire/timeouts.h"

namespace muster::client {
namespace {

using proto::Cause;

// A cancel handle is a plain flag, since a signal handler may set it.
constexpr Duration kCancelPollPeriod{20};
constexpr Duration kDeliveryPollPeriod{1};
constexpr Duration kDeliveryPatience{10'000};

}  // namespace

RankShell::RankShell(net::Loop& loop, const InitConfig& init, RankConfig config)
    : loop_(loop),
      init_(init),
      core_(WithPace(std::move(config))),
      connections_(loop, init, FindDaemonSocket(init.settings),
                   std::bind_front(&RankShell::Dispatch, this)),
      daemon_(loop, init, std::bind_front(&RankShell::Dispatch, this)),
      deputy_(loop, init, std::bind_front(&RankShell::Dispatch, this)),
      tenant_{.credentials = init.credentials,
              .rank = init.rank,
              .on_link = std::bind_front(&ConnectionTable::Accept, &connections_),
              .on_exhausted = [this] { Dispatch(event::Exhausted{}); }},
      wake_(loop),
      cancel_poll_(loop),
      delivery_poll_(loop),
      resumption_(loop, [this](net::Clock::duration) { Dispatch(event::Resumed{}); }) {}

RankConfig RankShell::WithPace(RankConfig config) const {
  config.pace = [this](Instant now) { return pace_.Read(now); };
  return config;
}

RankShell::~RankShell() {
  if (!port_) return;
  port_->Remove(tenant_);
  if (port_->strangers() != 0) {
    init_.log->Info(absl::StrCat("dropped ", port_->strangers(), " strangers at this rank's port"));
  }
}

void RankShell::Listen(std::shared_ptr<PeerPort> port, event::Listening listening) {
  port_ = std::move(port);
  port_->Add(tenant_);
  listening.port = port_->number();
  Dispatch(std::move(listening));
  if (init_.cancel != nullptr) WatchCancel(0, *init_.cancel);
}

void RankShell::FailToListen(const absl::Status& error) {
  const std::string detail(error.message());
  if (absl::IsAlreadyExists(error)) {
    Dispatch(event::LocalFailure{
        .cause = Cause::kPortInUse,
        .detail = "no allowed port is free: " + detail,
        .advice = "widen MUSTER_PORT_RANGE: each process of the host needs a port"});
  } else if (absl::IsResourceExhausted(error)) {
    Dispatch(event::Exhausted{});
  } else {
    Dispatch(event::LocalFailure{.cause = Cause::kLocalError, .detail = detail});
  }
}

void RankShell::WatchCancel(uint64_t communicator, const muster_cancel& cancel) {
  cancels_[communicator] = &cancel;
  PollCancels();
}

void RankShell::PollCancels() {
  if (!core_.forming()) ForgetCancel(0);  // The init has returned, so its handle may be freed.
  std::erase_if(cancels_, [this](const auto& each) {
    const bool triggered = each.second->triggered;
    if (triggered) Dispatch(event::Cancelled{each.first});
    return triggered;
  });
  if (!cancels_.empty()) cancel_poll_.After(kCancelPollPeriod, [this] { PollCancels(); });
}

void RankShell::Ask(Event event, Done done) {
  // The core stops first, and then the daemon gets a moment to take the core's last report.
  if (std::holds_alternative<event::Stop>(event) || std::holds_alternative<event::Exit>(event)) {
    done = [this, done](const absl::StatusOr<Reply>& reply) {
      after_delivery_.emplace_back([=, this] { daemon_.Drain([=] { done(reply); }); });
      AwaitDelivery(loop_.now() + kDeliveryPatience);
    };
  }
  std::visit(
      [&](auto& specific) {
        if constexpr (requires { specific.request; }) {
          specific.request = ++last_request_;
          requests_[last_request_] = std::exchange(done, nullptr);
        }
      },
      event);
  Dispatch(std::move(event));
  if (done) done(Reply());
}

void RankShell::AwaitDelivery(Instant until) {
  if (!has_failed_ && loop_.now() < until && connections_.HasUnacknowledged()) {
    delivery_poll_.After(kDeliveryPollPeriod, [this, until] { AwaitDelivery(until); });
    return;
  }
  for (const auto& step : std::exchange(after_delivery_, {})) step();
}

void RankShell::Dispatch(Event event) {
  if (std::exchange(dispatching_, true)) {
    backlog_.push_back(std::move(event));
    return;
  }
  try {
    Run(std::move(event));
    for (; !backlog_.empty(); backlog_.pop_front()) Run(std::move(backlog_.front()));
    dispatching_ = false;
  } catch (const std::exception& error) {
    Break(error);
  }
}

void RankShell::Run(Event event) {
  for (Effect& effect : core_.On(std::move(event), loop_.now())) {
    std::visit(
        [this](auto& specific) {
          if constexpr (requires { connections_.Do(specific); }) {
            connections_.Do(specific);
          } else if constexpr (requires { daemon_.Do(specific); }) {
            daemon_.Do(specific);
          } else if constexpr (requires { deputy_.Do(specific); }) {
            deputy_.Do(specific);
          } else {
            Do(specific);
          }
        },
        effect);
  }
  if (core_.next_wake() >= armed_) return;
  armed_ = core_.next_wake();
  wake_.At(armed_, [this] {
    armed_ = kNever;
    pace_.Look(loop_.now());
    Dispatch(event::Woken{});
  });
}

void RankShell::Break(const std::exception& error) {
  dispatching_ = true;
  absl::Status failure(absl::StatusCode::kInternal, "");  // Without a message, it needs no memory.
  try {
    failure = absl::InternalError(absl::StrCat("the control thread failed: ", error.what()));
    Run(event::LocalFailure{.cause = Cause::kLocalError, .detail = std::string(failure.message())});
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the callers still learn of it.
  }
  backlog_.clear();
  dispatching_ = false;
  for (const auto& [id, membership] : memberships_) membership->Fail(failure);
  for (const auto& [id, done] : std::exchange(requests_, {})) done(failure);
}

void RankShell::Open(Membership& membership) {
  memberships_[membership.id()] = &membership;
  pace_.Open(membership, *core_.table());
  Dispatch(event::Open{membership.id(), membership.ranks(), &membership, membership.NextInRing(),
                       membership.exec_timeout()});
}

void RankShell::Close(const Membership& membership) {
  Dispatch(event::Close{membership.id()});
  memberships_.erase(membership.id());
  pace_.Close(membership);
}

void RankShell::RequestLink(uint64_t communicator, int peer, collectives::Lane lane,
                            bool tentative) {
  const auto found = memberships_.find(communicator);
  // Both ends of a link ask for it, and the lower rank dials.
  if (found == memberships_.end() || peer < found->second->self()) return;
  const Membership& membership = *found->second;
  Dispatch(event::LinkWanted{
      communicator, membership.ranks()[peer], lane,
      membership.engine().TransportTo(peer) == collectives::TransportKind::kShm, tentative});
}

void RankShell::Do(const effect::HandOver& link) {
  net::ForkClosedFd socket = connections_.Release(link.connection);
  const Membership& membership = *memberships_.at(link.communicator);
  const std::optional<int> peer = membership.Find(link.peer);
  if (!socket || !peer || peer == membership.self()) return;
  membership.engine().Adopt(*peer, static_cast<collectives::Lane>(link.lane), socket.Release());
}

void RankShell::Do(const effect::AcceptLinks& accept) {
  auto listener = net::Listen(*net::Endpoint::Unix(accept.local_name));
  if (!listener.ok()) {
    FailToListen(listener.status());
    return;
  }
  const auto on_caller = [this](auto connection, const net::Caller& caller, uint32_t,
                                v1::Frame& first) {
    if (first.has_link() && tenant_.Trusts(caller))
      tenant_.on_link(std::move(connection), first.link());
  };
  local_gate_.emplace(loop_, net::Gate::Options{.credentials = init_.credentials,
                                                .on_caller = on_caller,
                                                .on_exhausted = tenant_.on_exhausted});
  local_gate_->AddListener(*std::move(listener));
  tenant_.rendezvous_id = accept.rendezvous_id;
  port_->Reconsider();
}

void RankShell::Do(const effect::FailCommunicator& fail) {
  has_failed_ = true;
  memberships_.at(fail.communicator)->Fail(fail.failure);
}

void RankShell::Do(effect::StoreReport& store) const {
  v1::Report& report = store.report;
  report.set_source(proto::source::kRank);
  report.set_started_unix_seconds(UnixNow() - report.elapsed_seconds());
  const archive::FolderWriter folder(config::UserFolder(config::ReadEnvironment()));
  folder.WriteIfEarly(report, init_.rank);
  // The caller may end the process as soon as it learns of a failure.
  if (const absl::Status stored = folder.Wait(timeouts::kReportWrite); !stored.ok())
    init_.log->Info(absl::StrCat("the report was not stored: ", stored.message()));
}

void RankShell::Do(effect::Complete& complete) {
  if (auto request = requests_.extract(complete.request))
    request.mapped()(std::move(complete.reply));
}

}  // namespace muster::client
