#include "daemon/lobby/core/node.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "config/address.h"
#include "proto/report/finding.h"
#include "proto/report/nodes_init.h"
#include "proto/report/text.h"

namespace muster::lobby {
namespace {

using config::LogLevel;
using proto::Cause;
using Kind = net::DialError::Kind;

// The host answers, and the port is closed or has passed to another job.
bool ProvesDeath(const net::DialError& error) {
  return error.kind == Kind::kRefused || error.kind == Kind::kUnauthorized;
}

}  // namespace

Node::Node(Config config, Effects& effects, const Moment& now)
    : config_(std::move(config)),
      times_(config_.policy),
      effects_(effects),
      seat_(config_.id),
      search_(config_.id, config_.policy, seat_.lineup(), now),
      address_(config_.ip) {
  if (config_.founds) search_.Aim(config_.own, now);
  AdvanceLobby(now);
}

void Node::OnDialed(ConnectionId connection, const Dialed& dialed, const Moment& now) {
  Frame frame;
  if (const auto probe = probes_.find(connection); probe != probes_.end()) {
    if (dialed.error) {
      EndProbe(connection, ProvesDeath(*dialed.error), nullptr);
      return;
    }
    frame.mutable_ask()->set_job(config_.policy.job());
    frame.mutable_ask()->set_expected(probe->second.place.id());
    *frame.mutable_ask()->mutable_from() = WhereIsLobby(now);
    effects_.Post(connection, std::move(frame));
    return;
  }
  if (connection != connection_) return;
  if (dialed.error) {
    OnDialError(*dialed.error, now);
    return;
  }
  // The lobby replaces a loopback address with the one that others use for its host.
  if (config_.ip.empty() && (address_.empty() || config::IsLoopbackHost(address_))) {
    address_ = dialed.source_ip;
  }
  Frame::Knock& knock = *frame.mutable_knock();
  *knock.mutable_policy() = config_.policy;
  knock.set_id(config_.id);
  knock.set_host(config_.host);
  knock.set_address(address_);
  knock.set_port(config_.own.port());
  knock.set_reached(dialed.reached_ip);
  knock.set_expected(search_.target().id());
  knock.set_run(seat_.lineup().run());
  lobby_stamp_ = 0;
  *knock.mutable_status() = StatusWith(now.stamp());
  seat_.TakeNews();
  effects_.Post(connection, std::move(frame));
  link_ = Link::kKnocking;
  due_ = now.awake + kDialTimeout;
}

void Node::OnDialError(const net::DialError& error, const Moment& now) {
  Disconnect();
  last_error_ = error.text;
  const bool is_new = seat_.status().term() == 0;
  if (is_new && (error.kind == Kind::kUnauthorized || error.kind == Kind::kVersion)) {
    GiveUp(proto::MakeFinding(
        error.kind == Kind::kVersion ? Cause::kVersionMismatch : Cause::kUnauthorized, {},
        proto::confidence::kObserved, error.text));
  }
  search_.OnFailure(ProvesDeath(error), now);
}

void Node::OnFrame(ConnectionId connection, Frame& frame, const Moment& now) {
  if (connection >= kFirstAccepted) {
    OnCaller(connection, frame, now);
  } else if (connection == connection_) {
    OnLobbyFrame(frame, now);
  } else if (probes_.contains(connection)) {
    EndProbe(connection, frame.has_absent(), frame.has_redirect() ? &frame.redirect() : nullptr);
  }
}

void Node::OnCaller(ConnectionId connection, const Frame& frame, const Moment& now) {
  const NodeId expected = frame.has_ask() ? frame.ask().expected() : frame.knock().expected();
  const std::optional<v1::Report>& end = view().end;
  const bool is_here = (expected == 0 || expected == config_.id) && !end;
  if (lobby_ && lobby_->open() && is_here) {
    lobby_->OnFrame(connection, frame, now);
    return;
  }
  Frame reply;
  if (end && end->state() == proto::state::kFinished && frame.has_knock() &&
      frame.knock().run() == seat_.lineup().run()) {
    *reply.mutable_ended() = *end;
  } else if (!is_here) {
    reply.mutable_absent();
  } else {
    *reply.mutable_redirect() = WhereIsLobby(now);
  }
  effects_.Post(connection, std::move(reply));
  effects_.closes.push_back(connection);

  const v1::Pointer& asker = frame.ask().from();
  const uint64_t run = seat_.lineup().run();
  if (is_here && !search_.bound() && !search_.own_turn() && asker.quorum() && asker.has_place() &&
      frame.ask().job() == config_.policy.job() && (run == 0 || run == asker.run()) &&
      asker.place().id() != search_.target().id() && asker.place().id() != config_.id) {
    Disconnect();
    search_.Aim(asker.place(), now);
  }
}

void Node::OnLobbyFrame(Frame& frame, const Moment& now) {
  switch (frame.body_case()) {
    case Frame::kStanding:
      OnStanding(frame.standing(), now);
      break;
    case Frame::kLineup:
      seat_.OnLineup(std::move(*frame.mutable_lineup()));
      break;
    case Frame::kStart:
      seat_.OnStart(frame.start());
      break;
    case Frame::kProbe:
      StartProbe(frame.probe(), now);
      break;
    case Frame::kRedirect:
      Disconnect();
      search_.OnRedirect(frame.redirect(), now);
      break;
    case Frame::kRefusal:
      if (seat_.status().term() == 0) GiveUp(frame.refusal());
      [[fallthrough]];
    case Frame::kAbsent:
      Disconnect();
      search_.OnFailure(/*dead=*/frame.has_absent(), now);
      break;
    case Frame::kEnded:
      // What this node stored while it kept the lobby must not be its host's last word.
      if (own_term_ != 0 && !lobby_) effects_.reports.push_back(frame.ended());
      seat_.End(std::move(*frame.mutable_ended()));
      break;
    default:  // From a later release.
      break;
  }
}

void Node::OnStanding(const Frame::Standing& standing, const Moment& now) {
  pointer_ = standing.lobby();
  search_.OnHeard(pointer_.place().id(), now);
  lobby_stamp_ = standing.stamp();
  spares_ = standing.spares();
  if (standing.echo() != 0) lease_ = Instant(BoundedDuration(standing.echo())) + times_.lease;
  // The first heartbeat goes at once, since it gives both sides their leases.
  if (std::exchange(link_, Link::kAttached) != Link::kAttached) due_ = now.awake;
  seat_.OnStanding(standing);
  if (!standing.wants_lineup()) return;
  Frame frame;
  *frame.mutable_lineup() = seat_.lineup();
  effects_.Post(connection_, std::move(frame));
}

void Node::OnClosed(ConnectionId connection, const Moment& now) {
  if (connection >= kFirstAccepted) {
    if (lobby_ && lobby_->open()) lobby_->OnClosed(connection, now);
  } else if (connection == connection_) {
    if (leaving_ && link_ == Link::kAttached) Quit();
    Disconnect();
    search_.OnFailure(/*dead=*/false, now);
  } else if (const auto probe = probes_.find(connection); probe != probes_.end()) {
    EndProbe(connection, /*dead=*/false, nullptr);
  }
}

void Node::StartProbe(const v1::Place& place, const Moment& now) {
  const auto is_same = [&](const auto& entry) {
    const v1::Place& other = entry.second.place;
    return other.id() == place.id() && other.port() == place.port() && other.host() == place.host();
  };
  if (std::ranges::any_of(probes_, is_same)) return;
  probes_[++last_dialed_] = {place, now.awake + 2 * kDialTimeout};
  effects_.dials.push_back({last_dialed_, place});
}

void Node::EndProbe(ConnectionId connection, bool dead, const v1::Pointer* pointer) {
  const v1::Place place = std::move(probes_.extract(connection).mapped().place);
  effects_.closes.push_back(connection);
  if (link_ != Link::kAttached) return;
  Frame frame;
  Frame::Probed& probed = *frame.mutable_probed();
  *probed.mutable_place() = place;
  probed.set_dead(dead);
  if (pointer != nullptr) *probed.mutable_pointer() = *pointer;
  // A lobby that answers for itself leaves it to the caller to say where it is.
  if (probed.pointer().has_place() && probed.pointer().place().port() == 0) {
    probed.mutable_pointer()->mutable_place()->set_host(place.host());
    probed.mutable_pointer()->mutable_place()->set_port(place.port());
  }
  effects_.Post(connection_, std::move(frame));
}

v1::Pointer Node::WhereIsLobby(const Moment& now) const {
  if (link_ != Link::kAttached || now.awake - search_.heard() > times_.silence / 2) return {};
  v1::Pointer pointer = pointer_;
  *pointer.mutable_place() = search_.target();
  return pointer;
}

void Node::Leave(bool finished, const Moment& now) {
  finished = finished && view().round != 0 && !view().superseded;
  if (finished || !lobby_ || !lobby_->open()) {
    leaving_ = finished;
    due_ = link_ == Link::kAttached ? now.awake : due_;
    return;
  }
  // This is the job's last report, unless another node takes the lobby over.
  v1::Report& report = effects_.reports.emplace_back(lobby_->Report(now));
  report.set_state(proto::state::kFailed);
  report.clear_findings();
  *report.add_findings() =
      proto::MakeFinding(Cause::kAborted, {}, proto::confidence::kObserved,
                         absl::StrCat("the node on ", proto::Printable(config_.host),
                                      ", which kept the lobby, left before the job had finished"),
                         "see that node's output");
  Quit();
}

void Node::AdvanceLobby(const Moment& now) {
  if (lobby_) lobby_->Advance(now);
  if (lobby_ && lobby_->end()) seat_.End(*lobby_->end());
  if (lobby_ && lobby_->successor()) {
    own_term_ = lobby_->term();
    if (search_.own_turn()) {
      Disconnect();
      search_.OnRedirect(*lobby_->successor(), now);
    }
    lobby_.reset();
  }
  if (lobby_ || !search_.own_turn() || view().end) return;
  Lobby::Config config{.policy = config_.policy,
                       .id = config_.id,
                       .host = config_.host,
                       .address = ToString(config::HostPort{
                           config_.host, static_cast<uint16_t>(config_.own.port())}),
                       .term = std::max(own_term_, seat_.status().term()) + 1,
                       .inheritance = search_.inheritance(),
                       .spares = spares_};
  config.inheritance.lease = lease_;
  if (seat_.lineup().run() != 0) {
    config.lineup = seat_.lineup();
    effects_.logs.push_back(
        {LogLevel::kWarn, absl::StrCat("the lobby is lost; taking it over in term ", config.term)});
  }
  lobby_.emplace(std::move(config), effects_, now);
  search_.Aim(config_.own, now);
}

void Node::Advance(const Moment& now) {
  if (link_ == Link::kKnocking && due_ <= now.awake) {
    last_error_ = "no answer came to the knock";
    Disconnect();
    search_.OnFailure(/*dead=*/false, now);
  }
  if (search_.GivesUp(now)) Disconnect();
  if (!view().end) AdvanceLobby(now);
  std::erase_if(probes_, [&](const auto& entry) {
    if (entry.second.until <= now.awake) effects_.closes.push_back(entry.first);
    return entry.second.until <= now.awake;
  });
  // With a lobby, the deadline is the lobby's.
  waits_since_ = seat_.waits() && !search_.bound() ? std::min(waits_since_, now.awake) : kNever;
  const Duration timeout = BoundedDuration(config_.policy.timeout_ms());
  if (waits_since_ != kNever && now.awake - waits_since_ >= timeout) GiveUp(ExplainSearch());
  if (view().end) {
    Disconnect();
    return;
  }
  if (link_ == Link::kNone && search_.dial_at() <= now.awake) {
    link_ = Link::kDialing;
    connection_ = ++last_dialed_;
    effects_.dials.push_back({connection_, search_.target()});
  }
  if (link_ != Link::kAttached) return;
  Frame frame;
  if (seat_.TakeNews()) {
    *frame.mutable_status() = StatusWith(0);
    effects_.Post(connection_, frame);
  }
  if (now.awake < due_) return;
  due_ = now.awake + times_.beat;
  leaving_ ? frame.mutable_leave()->set_finished(*leaving_)
           : frame.mutable_status()->CopyFrom(StatusWith(now.stamp()));
  effects_.Post(connection_, std::move(frame));
  // The lobby counts a node that leaves as dead, so the node must never vote again.
  if (leaving_ == false) Quit();
}

Instant Node::next_wake() const {
  if (view().end) return kNever;
  Instant wake = link_ == Link::kNone ? search_.dial_at() : link_ == Link::kDialing ? kNever : due_;
  if (search_.bound() && !search_.own_turn())
    wake = std::min(wake, search_.heard() + times_.silence);
  if (waits_since_ != kNever) {
    wake = std::min(wake, waits_since_ + BoundedDuration(config_.policy.timeout_ms()));
  }
  return lobby_ ? std::min(wake, lobby_->next_wake()) : wake;
}

void Node::Disconnect() {
  if (link_ != Link::kNone) effects_.closes.push_back(connection_);
  link_ = Link::kNone;
  connection_ = 0;
}

Frame::Status Node::StatusWith(uint64_t stamp) const {
  Frame::Status status = seat_.status();
  status.set_stamp(stamp);
  status.set_echo(lobby_stamp_);
  return status;
}

v1::Report Node::ReportAlone() const {
  if (view().end) return *view().end;
  if (!search_.bound()) return ReportOf(proto::state::kJoining, ExplainSearch());
  const auto& rounds = seat_.lineup().history().rounds();
  const std::optional<uint32_t> keeper = SeatOf(seat_.lineup(), search_.target().id());
  const std::string host =
      keeper ? MemberAt(seat_.lineup(), *keeper).host : search_.target().host();
  // This node may be the one that is cut off.
  v1::Report report = ReportOf(
      rounds.empty() ? proto::state::kJoining : proto::state::kStuck,
      proto::MakeFinding(Cause::kSilent, {}, proto::confidence::kUnknown,
                         absl::StrCat("the lobby on ", proto::Printable(host),
                                      " does not answer this node; another node takes over once "
                                      "that has lasted for MUSTER_EVICT_SILENT"),
                         "look at that host, or end its node so that the job goes on at once"));
  if (!rounds.empty()) report.set_world_size(seat_.lineup().size());
  return report;
}

v1::Report Node::ReportOf(const char* state, v1::Finding finding) const {
  v1::Report report;
  report.set_job(config_.policy.job());
  report.set_init(proto::kRoundsInit);
  report.set_state(state);
  report.set_world_size(config_.policy.max_size());
  *report.mutable_rounds() = seat_.lineup().history().rounds();
  *report.add_findings() = std::move(finding);
  return report;
}

v1::Finding Node::ExplainSearch() const {
  return proto::MakeFinding(
      Cause::kRootUnreachable, {}, proto::confidence::kObserved,
      absl::StrCat("this node has found no lobby of job ", config_.policy.job(), ": ",
                   last_error_.empty() ? "nobody has answered for one" : last_error_),
      seat_.lineup().run() == 0
          ? "check that a node runs on the first endpoint's host, and the path to it; if that host "
            "is lost, name a living node's in the endpoints"
          : "look at the network between this host and the job's others");
}

void Node::GiveUp(v1::Finding finding) {
  seat_.End(ReportOf(proto::state::kFailed, std::move(finding)));
}

void Node::Quit() {
  GiveUp(proto::MakeFinding(Cause::kAborted, {}, proto::confidence::kObserved,
                            "this node has left the job"));
}

}  // namespace muster::lobby
