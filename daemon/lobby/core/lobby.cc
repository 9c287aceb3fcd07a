#include "daemon/lobby/core/lobby.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "config/address.h"
#include "config/limits.h"
#include "daemon/lobby/core/reporter.h"
#include "proto/report/finding.h"
#include "proto/report/text.h"

namespace muster::lobby {
namespace {

using config::LogLevel;
using proto::Cause;

constexpr Duration kShortestPause{2};

// Every change of the count is sent to all nodes.
constexpr size_t kMaxCountedSpares = 8;
// A lobby that has taken over gives the last one's spares this long to find it.
constexpr Duration kSparePatience{700};

std::optional<v1::Finding> Objection(const v1::Policy& own, const v1::Policy& theirs,
                                     size_t guests) {
  const auto object = [](Cause cause, const std::string& detail, const char* advice) {
    return proto::MakeFinding(cause, {}, proto::confidence::kObserved, detail, advice);
  };
  if (theirs.job() != own.job()) {
    return object(Cause::kWrongJob,
                  absl::StrCat("the lobby there serves job ", own.job(), ", not ", theirs.job()),
                  "give every node the same job's name, and every job its own endpoint");
  }
  if (theirs.min_size() != own.min_size() || theirs.max_size() != own.max_size()) {
    return object(
        Cause::kSizeMismatch,
        absl::StrCat("the job has ", own.min_size(), " to ", own.max_size(),
                     " nodes, and this node says ", theirs.min_size(), " to ", theirs.max_size()),
        "give every node the same sizes");
  }
  if (theirs.evict_silent_ms() != own.evict_silent_ms()) {
    return object(Cause::kSettingMismatch,
                  absl::StrCat("MUSTER_EVICT_SILENT is ", proto::FormatDuration(Times(own).silence),
                               " for the job, and ", proto::FormatDuration(Times(theirs).silence),
                               " for this node"),
                  "give every node the same value");
  }
  if (guests >= 2 * size_t{kMaxNodes}) {
    return object(Cause::kResourceLimit, absl::StrCat("the lobby already has ", guests, " nodes"),
                  "start fewer spares");
  }
  return std::nullopt;
}

}  // namespace

bool IsWellFormed(const v1::Policy& policy) {
  return policy.min_size() >= 1 && policy.min_size() <= policy.max_size() &&
         policy.max_size() <= kMaxNodes && !policy.endpoints().empty() &&
         policy.job().size() <= config::kMaxNameBytes &&
         policy.job() == proto::Printable(policy.job()) && Times(policy).beat > Duration(0);
}

Lobby::Lobby(Config config, Effects& effects, const Moment& now)
    : config_(std::move(config)),
      times_(config_.policy),
      effects_(effects),
      term_(config_.term),
      members_(times_),
      last_arrival_(now.awake),
      seat_heard_(now.awake),
      next_review_(now.awake),
      // Newcomers find a founder by themselves.
      next_endpoint_probe_(config_.lineup ? now.awake : kNever) {
  v1::Lineup founding;
  founding.set_run(config_.id);
  founding.mutable_history()->set_started_unix_seconds(now.unix_seconds);
  if (config_.lineup) {
    Adopt(*std::exchange(config_.lineup, std::nullopt), now);
  } else {
    round_.emplace(std::move(founding), members_, guests_, now);
  }
}

void Lobby::OnFrame(ConnectionId connection, const Frame& frame, const Moment& now) {
  Guest* guest = guests_.On(connection);
  if (guest == nullptr && frame.has_knock()) {
    OnKnock(connection, frame.knock(), now);
  } else if (guest == nullptr) {
    Frame reply;
    *reply.mutable_redirect() = OwnPointer();
    const bool ours = frame.has_ask() && frame.ask().job() == config_.policy.job();
    if (ours) effects_.Post(connection, std::move(reply));
    effects_.closes.push_back(connection);
    if (ours && GivesWay(OwnPointer(), frame.ask().from())) GiveWay(frame.ask().from());
  } else if (frame.has_status()) {
    OnStatus(*guest, frame.status(), now);
  } else if (frame.has_probed()) {
    OnProbed(frame.probed(), now);
  } else if (frame.has_lineup()) {
    const v1::Lineup& lineup = frame.lineup();
    if (IsWellFormed(lineup) && lineup.size() <= config_.policy.max_size() &&
        Compare(lineup.version(), newest_) > 0) {
      Adopt(lineup, now);
    }
  } else if (frame.has_leave() && frame.leave().finished()) {
    v1::Report report = Report(now);
    report.clear_findings();
    End(std::move(report), proto::state::kFinished);
  } else if (frame.has_leave()) {
    OnDeath(guest->who.id, /*has_left=*/true, now);
  }
}

void Lobby::OnKnock(ConnectionId connection, const Frame::Knock& knock, const Moment& now) {
  const std::optional<uint32_t> index = members_.IndexOf(knock.id());
  const auto objection = Objection(config_.policy, knock.policy(), guests_.all().size());
  // The knock of a node that is dead was sent before its death.
  if (objection || (knock.run() != 0 && knock.run() != round_->lineup().run()) ||
      (index && members_.all()[*index].dead())) {
    Frame reply;
    objection ? reply.mutable_refusal()->CopyFrom(*objection) : reply.mutable_redirect()->Clear();
    effects_.Post(connection, std::move(reply));
    effects_.closes.push_back(connection);
    return;
  }
  if (const Guest* before = guests_.Find(knock.id())) Detach(*before, now);
  if (!config::IsLoopbackHost(knock.reached())) own_address_ = proto::Printable(knock.reached());
  Guest& guest =
      guests_.Add(connection, {knock.id(), proto::Clip(knock.host(), config::kMaxNameBytes),
                               proto::Clip(knock.address(), config::kMaxNameBytes), knock.port()});
  members_.OnAttached(guest);
  last_arrival_ = now.awake;
  next_review_ = now.awake;
  OnStatus(guest, knock.status(), now);
  CatchUp(guest);
}

void Lobby::OnStatus(Guest& guest, const Frame::Status& status, const Moment& now) {
  const bool is_beat = status.stamp() != 0;
  guest.status = status;
  guest.heard = now.awake;
  // Raft's rule: a node has one vote in a term, so a lobby that wants it needs a term of its own.
  if (status.term() > term_ || (status.term() == term_ && status.voted_for() != config_.id)) {
    term_ = status.term() + 1;
    Withdraw(now);
    for (auto& [connection, each] : guests_.all()) each.loyal = false;
  }
  if (status.echo() != 0) guest.lease = Instant(BoundedDuration(status.echo())) + times_.lease;
  const bool was_loyal = guest.loyal;
  JudgeLoyalty(guest);
  const v1::Lineup& held = round_->lineup();
  if (status.started() && !held.started() && Compare(status.version(), held.version()) == 0 &&
      Compare(held.version(), newest_) == 0) {
    v1::Lineup started = held;
    started.set_started(true);
    Adopt(std::move(started), now);
  }
  if (!is_beat || guest.loyal != was_loyal) next_review_ = now.awake;
  if (!is_beat) return;
  Frame reply = Standing(now);
  reply.mutable_standing()->set_echo(members_.secure(now) ? status.stamp() : 0);
  reply.mutable_standing()->set_wants_lineup(Compare(status.version(), newest_) > 0);
  effects_.Post(guest.connection, std::move(reply));
}

void Lobby::JudgeLoyalty(Guest& guest) const {
  guest.loyal = guest.status.term() == term_ && Compare(guest.status.version(), newest_) <= 0;
}

void Lobby::OnProbed(const Frame::Probed& probed, const Moment& now) {
  if (probed.dead()) {
    OnDeath(probed.place().id(), /*has_left=*/false, now);
  } else if (GivesWay(OwnPointer(), probed.pointer())) {
    GiveWay(probed.pointer());
  }
}

void Lobby::OnDeath(NodeId node, bool has_left, const Moment& now) {
  if (const Guest* guest = guests_.Find(node)) Detach(*guest, now);
  if (members_.OnDeath(node, has_left, now)) next_review_ = now.awake;
}

void Lobby::OnClosed(ConnectionId connection, const Moment& now) {
  if (const Guest* guest = guests_.On(connection)) Detach(*guest, now);
}

void Lobby::Detach(const Guest& guest, const Moment& now) {
  if (proposal_ && std::ranges::binary_search(voters_, guest.who.id)) Withdraw(now);
  effects_.closes.push_back(guest.connection);
  members_.OnDetached(guest, now);
  if (guest.who.id == prober_) members_.ProbeAgain(now);
  guests_.Remove(guest);
  next_review_ = now.awake;
}

void Lobby::Adopt(v1::Lineup lineup, const Moment& now) {
  proposal_.reset();
  newest_ = lineup.version();
  members_.Reset(lineup, guests_, config_.inheritance, now);
  round_.emplace(std::move(lineup), members_, guests_, now);
  for (auto& [connection, guest] : guests_.all()) {
    JudgeLoyalty(guest);
    CatchUp(guest);
  }
  next_review_ = now.awake;
}

void Lobby::CatchUp(const Guest& guest) {
  const v1::Lineup& lineup = proposal_ ? *proposal_ : round_->lineup();
  const std::strong_ordering order = Compare(guest.status.version(), lineup.version());
  Frame frame;
  if (order < 0) {
    *frame.mutable_lineup() = lineup;
  } else if (order == 0 && lineup.started() && !guest.status.started()) {
    *frame.mutable_start() = lineup.version();
  } else {
    return;
  }
  effects_.Post(guest.connection, std::move(frame));
}

void Lobby::Advance(const Moment& now) {
  if (!open() || now.awake < next_review_) return;
  for (auto next = guests_.all().begin(); next != guests_.all().end();) {
    const Guest& guest = next++->second;
    if (now.awake - guest.heard >= times_.silence) Detach(guest, now);
  }
  const auto has_consented = [&](NodeId voter) {
    return Compare(guests_.Find(voter)->status.version(), proposal_->version()) == 0;
  };
  if (proposal_ && std::ranges::all_of(voters_, has_consented)) Start(now);
  next_review_ = now.awake + std::min(kReviewPeriod, times_.beat);
  members_.Count(now);
  round_->Review(now);
  if (!proposal_) FormNext(now);
  if (!open()) return;
  Probe(now);
  const size_t room = config_.policy.max_size() - round_->lineup().size();
  const size_t spares = round_->over() ? 0 : round_->Spares().size();
  waiting_ = std::min(room, spares);
  if (!round_->over()) spares_ = std::min(spares, kMaxCountedSpares);
  Frame standing = Standing(now);
  standing.mutable_standing()->clear_stamp();
  std::string news = standing.SerializeAsString();
  if (news == announced_) return;
  announced_ = std::move(news);
  guests_.Broadcast(Standing(now), effects_);
}

void Lobby::FormNext(const Moment& now) {
  const v1::Policy& policy = config_.policy;
  const std::vector<Members::Member>& members = members_.all();
  if (std::ranges::any_of(members, &Members::Member::loyal)) seat_heard_ = now.awake;
  const bool overdue = now.awake - std::min(round_->over_since(), seat_heard_) >=
                       BoundedDuration(policy.timeout_ms());
  if (overdue && members_.quorum()) round_->DropTheLate(now);
  // A member that might still hold a lease must learn of the round that goes on without it.
  const auto is_accounted_for = [&](const Members::Member& member) {
    return member.loyal() || member.dead() || members_.IsSilent(member, now);
  };
  const v1::Lineup& last = round_->lineup();
  if (members_.quorum() && round_->settled() && std::ranges::all_of(members, is_accounted_for)) {
    const size_t waiting = last.size() - round_->lost().size() + round_->Spares().size();
    const bool gathers = last.size() == 0 && waiting < policy.max_size() && !overdue &&
                         now.awake - last_arrival_ < BoundedDuration(policy.last_call_ms());
    const bool expects_spare =
        round_->Spares().size() < std::min<size_t>(config_.spares, round_->lost().size()) &&
        now.awake - last_arrival_ < kSparePatience;
    if (last.round() >= policy.max_rounds()) {
      Abort(
          proto::MakeFinding(Cause::kResourceLimit, {}, proto::confidence::kObserved,
                             absl::StrCat("round ", last.round(), " is over, because ",
                                          round_->end().reason(), ", and it was the last allowed"),
                             "mend what keeps ending the rounds, or raise MUSTER_MAX_ROUNDS"),
          now);
      return;
    }
    if (waiting >= policy.min_size() && !gathers && !expects_spare) {
      config_.spares = 0;
      Propose(round_->PlanNext(policy.max_size(), now));
      return;
    }
  }
  if (overdue) End(Report(now), proto::state::kFailed);
}

void Lobby::Propose(Round::Plan plan) {
  const auto reachable = [&](Entrant node) {
    if (config::IsLoopbackHost(node.address) && !own_address_.empty()) node.address = own_address_;
    return node;
  };
  std::vector<Entrant> seats;
  std::vector<Entrant> earlier;
  voters_.clear();
  for (const Entrant* node : plan.seats) {
    seats.push_back(reachable(*node));
    voters_.push_back(node->id);
  }
  for (const Members::Member& member : members_.all()) {
    earlier.push_back(member.who);
    if (member.loyal()) voters_.push_back(member.who.id);
  }
  std::ranges::sort(voters_);

  v1::Lineup& lineup = proposal_.emplace();
  newest_.set_term(term_);
  newest_.set_serial(newest_.serial() + 1);
  lineup.set_run(round_->lineup().run());
  *lineup.mutable_version() = newest_;
  lineup.set_round(round_->lineup().round() + 1);
  lineup.set_contact_port(guests_.Find(seats[0].id)->status.contact_port());
  SetMembers(lineup, seats, earlier, members_.electorates());
  v1::Round& entry = *plan.history.mutable_rounds()->rbegin();
  entry.set_lobby(config_.host);
  entry.set_term(term_);
  *lineup.mutable_history() = std::move(plan.history);
  Frame frame;
  *frame.mutable_lineup() = lineup;
  guests_.Broadcast(std::move(frame), effects_);
}

// Another lobby may go on from the proposal, with a quorum of its electorates. The last round is
// one of those, which rules out that both lobbies go on. The first proposal has only its own seats,
// so this lobby must be bound by them too.
void Lobby::Withdraw(const Moment& now) {
  std::optional<v1::Lineup> proposal = std::exchange(proposal_, std::nullopt);
  if (proposal && round_->lineup().size() == 0) Adopt(*std::move(proposal), now);
}

void Lobby::Start(const Moment& now) {
  v1::Lineup lineup = *std::exchange(proposal_, std::nullopt);
  lineup.set_started(true);
  Frame frame;
  *frame.mutable_start() = lineup.version();
  guests_.Broadcast(std::move(frame), effects_);
  config_.inheritance = {};
  members_.Reset(lineup, guests_, config_.inheritance, now);
  round_.emplace(std::move(lineup), members_, guests_, now);
  effects_.reports.push_back(Report(now));
}

void Lobby::Probe(const Moment& now) {
  if (empty()) return;
  std::vector<v1::Place> places = members_.TakeProbes(now);
  next_review_ =
      std::min(next_review_, std::max(members_.next_probe(), now.awake + kShortestPause));
  if (next_endpoint_probe_ <= now.awake) {
    next_endpoint_probe_ = now.awake + kEndpointPeriod;
    places.insert(places.end(), config_.policy.endpoints().begin(),
                  config_.policy.endpoints().end());
  }
  if (places.empty()) return;
  const Guest* prober = guests_.Find(config_.id);
  if (prober == nullptr) {
    const auto heard = [](const auto& entry) { return entry.second.heard; };
    prober = &std::ranges::max_element(guests_.all(), {}, heard)->second;
  }
  prober_ = prober->who.id;
  for (v1::Place& place : places) {
    Frame frame;
    *frame.mutable_probe() = std::move(place);
    effects_.Post(prober->connection, std::move(frame));
  }
}

v1::Pointer Lobby::OwnPointer() const {
  v1::Pointer pointer;
  pointer.mutable_place()->set_id(config_.id);
  pointer.set_run(newest_.serial() == 0 ? 0 : round_->lineup().run());
  pointer.set_quorum(members_.quorum());
  *pointer.mutable_version() = newest_;
  pointer.set_term(term_);
  pointer.set_order(members_.IndexOf(config_.id).value_or(0));
  return pointer;
}

Frame Lobby::Standing(const Moment& now) const {
  Frame frame;
  Frame::Standing& standing = *frame.mutable_standing();
  *standing.mutable_lobby() = OwnPointer();
  standing.set_stamp(now.stamp());
  standing.set_round(round_->lineup().round());
  if (round_->over()) *standing.mutable_end() = round_->end();
  *standing.mutable_decisions() = round_->decisions();
  standing.set_waiting(waiting_);
  standing.set_spares(spares_);
  return frame;
}

v1::Report Lobby::Report(const Moment& now) const {
  if (end_) return *end_;
  return Reporter{config_.policy, *round_, members_, guests_, config_.address, now}.Report();
}

void Lobby::Abort(v1::Finding finding, const Moment& now) {
  v1::Report report = Report(now);
  report.clear_findings();
  *report.add_findings() = std::move(finding);
  End(std::move(report), proto::state::kFailed);
}

void Lobby::GiveWay(const v1::Pointer& other) {
  effects_.logs.push_back(
      {LogLevel::kInfo,
       proto::Printable(absl::StrCat("the lobby of job ", config_.policy.job(),
                                     " gives way to the one at ", other.place().host()))});
  Frame frame;
  *frame.mutable_redirect() = successor_.emplace(other);
  Dismiss(std::move(frame));
}

void Lobby::End(v1::Report report, const char* state) {
  report.set_state(state);
  if (report.state() == proto::state::kFailed && report.findings().empty()) {
    *report.add_findings() = proto::MakeFinding(
        Cause::kNeverConnected, {}, proto::confidence::kUnknown, "no round has formed in time");
  }
  effects_.reports.push_back(end_.emplace(report));
  Frame frame;
  report.clear_hosts();
  report.clear_spares();
  *frame.mutable_ended() = std::move(report);
  Dismiss(std::move(frame));
}

void Lobby::Dismiss(Frame farewell) {
  guests_.Broadcast(std::move(farewell), effects_);
  for (const auto& [connection, guest] : guests_.all()) effects_.closes.push_back(connection);
}

}  // namespace muster::lobby
