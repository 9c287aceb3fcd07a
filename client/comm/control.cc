#include "client/comm/control.h"

#include "absl/strings/str_cat.h"
#include "client/runtime/failure.h"
#include "proto/report/finding.h"
#include "proto/wire/clock.h"

namespace muster::client {
namespace {

using namespace std::chrono_literals;
using proto::Cause;
using proto::confidence::kObserved;

constexpr auto kFarewellTimeout = 900ms;
// Past the caller's own timeout, for a root that does not answer.
constexpr auto kGetGrace = 5s;
constexpr auto kCancelPeriod = 20ms;
// For a step that the root link's own deadline ends.
constexpr auto kUnbounded = 24h * 365 * 100;

}  // namespace

struct Control::Waiter {
  Waiter(net::Loop& loop, std::function<bool()> is_over, net::Callback callback)
      : timer(loop), over(std::move(is_over)), done(std::move(callback)) {}
  net::Timer timer;
  std::function<bool()> over;
  net::Callback done;
};

Control::Control(net::Loop& loop, const InitConfig& init)
    : loop_(loop),
      init_(init),
      hello_(HelloFor(init)),
      attempt_(init.identity.attempt()),
      witness_(loop, init, hello_,
               [this](uint32_t port) {
                 if (root_) root_->SetDaemonPort(port);
               }),
      watch_timer_(loop),
      cancel_timer_(loop) {}

Control::~Control() = default;

void Control::Join(Done<absl::StatusOr<TablePtr>> done) {
  if (const absl::Status status = Listen(); !status.ok()) FailInit(status);
  if (init_.cancel != nullptr) PollCancel();
  Wait(
      kUnbounded, [this] { return table_ || !init_failure_.ok(); },
      [this, done = std::move(done)] { init_failure_.ok() ? done(table_) : done(init_failure_); });
}

absl::Status Control::Listen() {
  RootConnection::OwnRoot own;
  if (init_.root_is_final && root::EmbeddedRoot::Holds(init_.credentials, init_.root.ports[0])) {
    own.port = init_.root.ports[0];
  }
  if (init_.listens) {
    // Only an address that is loopback as written keeps the root off the network.
    const auto literal = net::Endpoint::FromIp(init_.root.host, 0);
    auto root = root::EmbeddedRoot::Start({.host = init_.root.host,
                                           .ip = literal && literal->local() ? init_.root.host : "",
                                           .ports = init_.root.ports,
                                           .credentials = init_.credentials,
                                           .job = init_.identity.job(),
                                           .log = init_.log->ForRoot(),
                                           .reuse = true,
                                           .ranks = init_.size});
    if (root.ok()) {
      own_root_ = *std::move(root);
      own.port = own_root_->port();
    } else if (absl::IsAlreadyExists(root.status())) {
      const std::string owner = net::PortOwner(init_.root.ports.back());
      own.bind_failure =
          Blame(Cause::kPortInUse, {init_.rank}, kObserved,
                absl::StrCat("the root cannot listen on ", ToString(init_.root),
                             ": address already in use", owner.empty() ? "" : " by ", owner),
                "end that program, or choose another port in MUSTER_ROOT");
    } else {
      return root.status();
    }
  }
  auto listener = PeerLinks::Listen(init_);
  if (!listener.ok()) return listener.status();
  v1::Hello hello = hello_;
  hello.set_port(net::Endpoint::LocalOf(listener->get()).port());
  peers_.emplace(loop_, init_, *std::move(listener), PeerHandlers());
  root_.emplace(loop_, init_, std::move(hello), std::move(own), RootHandlers());
  return absl::OkStatus();
}

void Control::FailInit(const absl::Status& error) {
  const std::string detail(error.message());
  if (absl::IsAlreadyExists(error)) {
    Decide(Blame(Cause::kPortInUse, {init_.rank}, kObserved, "no allowed port is free: " + detail,
                 "widen MUSTER_PORT_RANGE: each init needs a port for each rank of the host"),
           0);
  } else if (absl::IsResourceExhausted(error)) {
    OnExhausted();
  } else {
    FailAll(detail);
  }
}

void Control::FailAll(const std::string& why) {
  Decide(Blame(Cause::kLocalError, {init_.rank}, kObserved, why, "read that rank's own output"), 0);
}

absl::Status Control::FailToOpen(uint64_t communicator, const absl::Status& error) {
  const v1::Finding finding = Blame(Cause::kLocalError, {init_.rank}, kObserved,
                                    std::string(error.message()), "correct that setting");
  Decide(finding, communicator);
  return StatusOf(VerdictOf(finding, communicator), init_.rank);
}

void Control::FailAlong(const Membership& membership, const Membership& culprit) {
  if (!membership.failed()) Decide(culprit.cause(), membership.id());
}

void Control::Abort(const Membership& membership) {
  if (membership.failed()) return;
  Decide(Blame(Cause::kAborted, {init_.rank}, kObserved, "it called muster_comm_abort",
               "read that rank's own output"),
         membership.id());
}

RootConnection::Handlers Control::RootHandlers() {
  return {.on_frame = [this](v1::Frame& frame) { OnRootFrame(frame); },
          .on_table = [this](absl::string_view bytes) { OnTable(bytes); },
          .on_joined = [this](const std::string& reached) { OnJoined(reached); },
          .on_lost = [this] { WakeWaiters(); },
          .on_dial_error = [this](const std::string& error) { witness_.Dialing(error); },
          .on_failure =
              [this](v1::Finding finding, bool timed_out) {
                // The root has turned this rank away, or is not to be had.
                if (!proto::HasCause(finding, Cause::kResourceLimit)) TellWrapper();
                const auto ranks = proto::RankSet::Parse(finding.ranks());
                if (finding.hosts().empty() && ranks.ok() && ranks->size() == 1) {
                  *finding.mutable_hosts() =
                      Blame(Cause::kExited, ranks->ToVector(), "", "", "").hosts();
                }
                Decide(std::move(finding), 0, timed_out);
              }};
}

PeerLinks::Handlers Control::PeerHandlers() {
  return {.is_open = [this](uint64_t id) { return seats_.contains(id); },
          .on_data_link =
              [this](uint64_t id, uint32_t peer, uint32_t lane, net::ForkClosedFd socket) {
                const Membership& membership = *seats_.at(id).membership;
                const int rank = membership.Find(peer);
                if (rank < 0 || rank == membership.self()) return;
                membership.engine().Adopt(rank, static_cast<collectives::Lane>(lane),
                                          socket.Release());
              },
          .on_control_link =
              [this](uint32_t peer) {
                if (awaited_neighbour_ != peer) return;
                awaited_neighbour_.reset();
                SendReadyIfLinked();
              },
          .on_frame = std::bind_front(&Control::OnNeighbourFrame, this),
          .on_exit = std::bind_front(&Control::OnNeighbourExit, this),
          .on_unreachable = std::bind_front(&Control::OnUnreachable, this),
          .on_exhausted = [this] { OnExhausted(); }};
}

void Control::OnJoined(const std::string& reached) {
  attempt_ = root_->hello().identity().attempt();
  witness_.Joined(reached, attempt_);
  TellWrapper();
  store_value_.clear();
  ++joins_;
  // The root may be a new one, which knows nothing of what has happened.
  if (!seats_.empty()) root_->Send(Progress());
  for (const v1::Verdict& verdict : verdicts_) {
    Report(v1::Trouble::FINDING, verdict.communicator(), verdict.report().findings(0));
  }
}

void Control::OnRootFrame(v1::Frame& frame) {
  switch (frame.body_case()) {
    case v1::Frame::kGo:
      if (!ring_connected_ || !init_failure_.ok()) break;
      running_ = true;
      cancel_timer_.Cancel();
      root_->SetPhase(v1::Hello::RUNNING, table_->rendezvous_id);
      witness_.Running();
      break;
    case v1::Frame::kProbe:
      root_->Send(Progress());
      break;
    case v1::Frame::kVerdict:
      if (joins_ == 0) TellWrapper();
      Apply(frame.verdict());
      break;
    case v1::Frame::kFarewell:
      if (const auto seat = seats_.find(frame.farewell().communicator()); seat != seats_.end()) {
        seat->second.confirmed = true;
      }
      break;
    case v1::Frame::kInquiry:
      witness_.Inquire(frame.inquiry(), [this](const v1::Frame& reply) { root_->Send(reply); });
      break;
    case v1::Frame::kStoreValue:
      store_value_ = std::move(*frame.mutable_store_value());
      break;
    case v1::Frame::kStoreReply:
      frame.mutable_store_reply()->set_value(std::exchange(store_value_, {}));
      if (const auto it = store_replies_.find(frame.store_reply().id());
          it != store_replies_.end()) {
        it->second = std::move(*frame.mutable_store_reply());
      }
      break;
    default:  // From a later release.
      break;
  }
  WakeWaiters();
}

void Control::OnTable(absl::string_view bytes) {
  auto table = proto::DecodeTable(bytes);
  if (!table.ok() || table->size() != init_.size) {
    FailInit(absl::InternalError("the root sent a malformed cluster table"));
    return;
  }
  table_ = std::make_shared<proto::ClusterTable>(*std::move(table));
  root_->SetPhase(v1::Hello::LINKING, table_->rendezvous_id);
  if (const absl::Status status = peers_->SetTable(*table_); !status.ok()) FailInit(status);
  WakeWaiters();
}

void Control::Open(Membership& membership) {
  OpenCommunicator& seat = seats_[membership.id()] = {&membership};
  for (const v1::Verdict& verdict : verdicts_) Apply(verdict, seat);
  if (membership.failed()) return;
  if (running_) {
    v1::Frame frame;
    frame.mutable_progress()->set_opening(true);
    *frame.mutable_progress()->add_communicators() = membership.Sample();
    root_->Send(frame);
  } else {
    if (membership.size() > 1) awaited_neighbour_ = membership.NextInRing();
    Watch();
  }
  peers_->DialControl(membership.NextInRing());
  peers_->Reconsider();
}

void Control::Ready(Done<absl::Status> done) {
  ring_connected_ = true;
  SendReadyIfLinked();
  Wait(
      kUnbounded, [this] { return running_ || !init_failure_.ok(); },
      [this, done = std::move(done)] { done(init_failure_); });
}

void Control::SendReadyIfLinked() {
  if (ring_connected_ && !awaited_neighbour_ && init_failure_.ok()) {
    root_->SetPhase(v1::Hello::READY, table_->rendezvous_id);
  }
}

void Control::PollCancel() {
  if (!init_failure_.ok()) return;
  if (!init_.cancel->triggered) {
    cancel_timer_.After(kCancelPeriod, [this] { PollCancel(); });
    return;
  }
  Decide(Blame(Cause::kAborted, {init_.rank}, kObserved, "its init was cancelled",
               "read that rank's own output"),
         0);
}

void Control::RequestLink(uint64_t communicator, int peer, collectives::Lane lane) {
  const auto seat = seats_.find(communicator);
  if (seat == seats_.end()) return;
  const Membership& membership = *seat->second.membership;
  if (membership.failed() || peer < membership.self()) return;  // The lower rank dials.
  peers_->DialData(communicator, membership.ranks()[peer], lane,
                   membership.engine().TransportTo(peer) == collectives::TransportKind::kShm);
}

void Control::Leave(Membership& membership, bool exiting, net::Callback done) {
  OpenCommunicator& seat = seats_.at(membership.id());
  if (seat.left || !running_) {
    done();
    return;
  }
  v1::Frame frame;
  *frame.mutable_goodbye()->mutable_state() = membership.Sample();
  frame.mutable_goodbye()->set_exiting(exiting);
  seat.left = true;
  peers_->TellNeighbours(frame);
  frame.mutable_goodbye()->set_last(
      std::ranges::all_of(seats_, [](const auto& entry) { return entry.second.left; }));
  root_->Send(frame);
  Wait(
      kFarewellTimeout,
      [this, id = membership.id()] {
        const auto it = seats_.find(id);
        return it == seats_.end() || it->second.confirmed || it->second.membership->failed() ||
               !root_->connected();
      },
      std::move(done));
}

void Control::Close(Membership& membership) {
  peers_->Cancel(membership.id());
  seats_.erase(membership.id());
  WakeWaiters();
}

void Control::Exit(int status, net::Callback done) {
  const auto stop = [this, done = std::move(done)] {
    for (auto& [id, seat] : seats_) {
      seat.membership->Fail(absl::FailedPreconditionError("the process is exiting"), {});
    }
    Stop(done);
  };
  const bool healthy = std::ranges::any_of(
      seats_, [](const auto& entry) { return !entry.second.membership->failed(); });
  if (running_ ? status != 0 && healthy : init_failure_.ok()) {
    Decide(Blame(Cause::kExited, {init_.rank}, kObserved,
                 absl::StrCat("pid ", hello_.pid(), " exited with status ", status),
                 "read that rank's own output"),
           0);
  }
  auto pending = std::make_shared<size_t>(seats_.size() + 1);
  const auto left = [pending, stop] {
    if (--*pending == 0) stop();
  };
  for (auto& [id, seat] : seats_) Leave(*seat.membership, /*exiting=*/true, left);
  left();
}

void Control::Stop(net::Callback done) {
  if (root_) root_->Retire();
  watch_timer_.Cancel();
  if (peers_) {
    v1::Frame frame;
    frame.mutable_goodbye()->set_last(true);
    peers_->TellNeighbours(frame);
  }
  witness_.Leave(NewReport(proto::state::kFinished));
  // An init that has failed here waits a moment for the root to pass that on: the root may be in
  // this process, and about to end with it.
  Wait(
      init_failure_.ok() ? 0ms : 250ms, [this] { return !root_ || !root_->connected(); },
      [this, done = std::move(done)] { witness_.Drain(done); });
}

void Control::Store(const Membership& membership, v1::StoreRequest request,
                    Done<absl::StatusOr<v1::StoreReply>> done) {
  const uint64_t id = ++last_request_;
  auto limit = init_.settings.exec_timeout;
  if (request.op() == v1::StoreRequest::GET) {
    limit = std::min<decltype(limit)>(limit, kGetGrace) +
            std::chrono::milliseconds(request.timeout_ms());
  }
  v1::Frame frame;
  *frame.mutable_store_request() = std::move(request);
  frame.mutable_store_request()->set_id(id);
  store_replies_[id];
  root_->Send(frame);
  const auto failure = [this, &membership, joins = joins_]() -> absl::Status {
    if (membership.failed()) return membership.failure();
    if (root_->connected() && joins == joins_) return absl::OkStatus();
    return absl::UnavailableError(absl::StrCat(
        "the store is lost with the connection to the root at ", ToString(init_.root)));
  };
  Wait(
      limit, [this, id, failure] { return store_replies_.at(id) || !failure().ok(); },
      [this, id, failure, done = std::move(done)] {
        auto reply = std::move(store_replies_.extract(id).mapped());
        if (reply) {
          done(*std::move(reply));
        } else {
          done(failure().ok() ? absl::DeadlineExceededError("the root has not answered")
                              : failure());
        }
      });
}

void Control::LocateRoot(uint64_t id, uint32_t peer, Done<absl::StatusOr<uint16_t>> done) {
  auto port = std::make_shared<std::optional<uint16_t>>();
  peers_->LocateRoot(id, peer, [this, port](uint16_t found) {
    *port = found;
    WakeWaiters();
  });
  Wait(
      init_.settings.connect_timeout, [port] { return port->has_value(); },
      [this, id, peer, port, done = std::move(done)] {
        peers_->Cancel(id);
        if (port->value_or(0) != 0) {
          done(**port);
          return;
        }
        v1::Verdict verdict = VerdictOf(
            Blame(Cause::kRootUnreachable, {peer}, kObserved,
                  port->has_value() ? "the lowest survivor cannot be reached"
                                    : "the lowest survivor has not called muster_comm_shrink alike",
                  "exclude every rank that is gone, and the same ranks everywhere"),
            0);
        verdict.set_timed_out(!port->has_value());
        done(StatusOf(verdict, init_.rank));
      });
}

void Control::Wait(net::Clock::duration limit, std::function<bool()> over, net::Callback done) {
  if (limit <= 0s || over()) {
    done();
    return;
  }
  const auto waiter = waiters_.emplace(waiters_.end(), loop_, std::move(over), std::move(done));
  waiter->timer.After(limit, [this, waiter] {
    waiter->over = [] { return true; };
    WakeWaiters();
  });
}

void Control::WakeWaiters() {
  std::vector<net::Callback> due;
  waiters_.remove_if([&](Waiter& waiter) {
    if (!waiter.over()) return false;
    due.push_back(std::move(waiter.done));
    return true;
  });
  for (const net::Callback& done : due) done();
}

v1::Report Control::NewReport(absl::string_view state) const {
  v1::Report report;
  report.set_job(init_.identity.job());
  report.set_step(init_.identity.step());
  report.set_attempt(std::max(attempt_.load(), 1U));
  report.set_init(init_.identity.init());
  report.set_root(ToString(init_.root));
  report.set_state(std::string(state));
  report.set_world_size(init_.size);
  report.set_joined(table_ ? init_.size : 0);
  report.set_elapsed_seconds(
      static_cast<double>(Between(init_.started, net::Clock::now()).count()) / 1000);
  report.set_timeout_seconds(static_cast<double>(init_.settings.connect_timeout.count()) / 1000);
  return report;
}

}  // namespace muster::client
