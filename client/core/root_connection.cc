#include "client/core/root_connection.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "proto/diagnosis/call.h"
#include "proto/diagnosis/variables.h"
#include "proto/net/ip.h"
#include "proto/report/render.h"
#include "proto/report/text.h"
#include "proto/wire/timeouts.h"

namespace muster::client {
namespace {

using namespace std::chrono_literals;
using config::LogLevel;
using proto::Cause;
using Kind = net::DialError::Kind;
using Phase = JoinState::Phase;

// The root needs the program only once, and the hellos of a large job must stay small.
constexpr uint32_t kRanksWithProgram = 64;

v1::Hello::Phase WirePhase(Phase phase) {
  if (phase == Phase::kLinking) return v1::Hello::LINKING;
  if (phase == Phase::kReady) return v1::Hello::READY;
  return phase == Phase::kRunning ? v1::Hello::RUNNING : v1::Hello::JOINING;
}

}  // namespace

v1::Frame HeartbeatFrame() {
  v1::Frame frame;
  frame.mutable_heartbeat();
  return frame;
}

v1::Frame TroubleFrame(v1::Trouble::Kind kind, uint64_t communicator, const v1::Finding& finding) {
  v1::Frame frame;
  frame.mutable_trouble()->set_kind(kind);
  frame.mutable_trouble()->set_communicator(communicator);
  *frame.mutable_trouble()->mutable_finding() = finding;
  return frame;
}

RootConnection::RootConnection(Context& context, JoinState& join)
    : context_(context),
      join_(join),
      search_(context, join),
      hello_(context.config().hello),
      verdict_patience_(timeouts::RootVerdict(context.size()) + timeouts::kVerdictSlack) {
  if (context.rank() >= kRanksWithProgram) hello_.clear_program();
}

void RootConnection::Begin(const event::Listening& listening) {
  search_.Begin(listening);
  hello_.set_port(listening.port);
  // A root ends with its holder's process, so a relay that freezes must not keep that rank's last
  // words from it. And a shorter deadline would pass before a rank had got past such a relay.
  tries_relay_ = context_.config().has_relay && !listening.root_port_error &&
                 !search_.dials_own_root() &&
                 context_.config().connect_timeout > timeouts::kRecovery;
  if (!retired_) Dial();
}

void RootConnection::Dial() {
  state_ = State::kDialing;
  wake_at_ = kNever;
  connection_ = context_.NewConnection();
  effect::DialRoot dial{connection_, search_.target(), search_.DialTimeout()};
  if (tries_relay_) {
    // The rank that dials for the relay may be frozen, and then this one must have time left.
    dial.relay_patience = 2 * dial.timeout;
    if (join_.forming()) {
      dial.relay_patience =
          std::min(dial.relay_patience, Between(context_.now(), join_.deadline()) / 3);
    }
    dial.relay_patience += timeouts::kRelayAnswer;
    v1::RelayRequest& request = dial.relay.emplace();
    *request.mutable_identity() = hello_.identity();
    request.set_session(context_.table() ? context_.table()->rendezvous_id : 0);
    request.set_route(absl::StrCat(dial.target.host, " ", dial.target.port, " ", dial.target.family,
                                   " ", dial.target.source_ip, " ", hello_.memory_domain()));
  }
  context_.Emit(std::move(dial));
}

void RootConnection::OnDialed(const event::Dialed& dialed) {
  if (dialed.error || (dialed.daemon && !context_.config().root.hosted)) {
    Disconnect();
    OnError(dialed.error.value_or(net::DialError{
        Kind::kNotMuster, absl::StrCat(dialed.reached, " is a musterd; to use it, write musterd://",
                                       dialed.reached)}));
    return;
  }
  // The first address stays, because it may be in the table already.
  if (hello_.address().empty()) {
    hello_.set_address(dialed.address);
    if (!dialed.root_address_error.empty()) {
      v1::Setting& noted = *hello_.mutable_profile()->add_noted();
      noted.set_name(std::string(diagnosis::kRootAddressError));
      noted.set_value(proto::Printable(dialed.root_address_error));
    }
    const auto root = config::ParseHostPort(dialed.reached);
    root_is_remote_ =
        root.ok() && root->host != dialed.source_ip && !config::IsLoopbackHost(root->host);
    if (context_.config().ip.empty() && net::IpText(dialed.address) == dialed.source_ip) {
      context_.Log(LogLevel::kInfo,
                   absl::StrCat("advertising ", dialed.source_ip,
                                ": the source of the route to the root at ", dialed.reached));
    }
  }
  state_ = State::kGreeting;
  relayed_ = dialed.relayed;
  reached_ = dialed.reached;
  unanswered_beats_ = 0;
  table_bytes_.clear();
  root_reads_records_ = false;
  wake_at_ = context_.now() + timeouts::kHeartbeatPeriod;
  SendHello();
}

void RootConnection::SendHello() {
  // After a welcome this rank's deadline includes a grace, which the root must not adopt. But a
  // root that has restarted must still give the other ranks time to resume and come back.
  const Instant now = context_.now();
  const Instant deadline = search_.root_was_found()
                               ? std::max({join_.deadline() - timeouts::kDeadlineGrace,
                                           now + timeouts::kDeadlineGrace, join_.all_resumed_by()})
                               : join_.deadline();
  hello_.set_remaining_ms(std::max(Between(now, deadline), 0ms).count());
  hello_.set_phase(WirePhase(join_.phase()));
  hello_.set_dial(hello_.dial() + 1);
  hello_.set_attempt_is_counted(context_.config().hello.identity().attempt() == 0);
  hello_.set_holds_root(search_.dials_own_root());
  v1::Frame frame;
  *frame.mutable_hello() = hello_;
  Send(std::move(frame));
  told_daemon_port_ = daemon_port();
}

void RootConnection::SetDaemonPort(uint32_t port) {
  hello_.mutable_profile()->set_daemon_port(port);
  TellDaemonPort();
}

void RootConnection::TellDaemonPort() {
  // A root that is holding the hello would drop the frame, so the frame waits for the welcome.
  if (!joined() || std::exchange(told_daemon_port_, daemon_port()) == daemon_port()) return;
  v1::Frame frame;
  frame.mutable_checked_in()->set_port(daemon_port());
  Send(std::move(frame));
}

bool RootConnection::Send(v1::Frame frame) {
  // A frozen relay that thaws would otherwise tell the root that this rank has ended without a
  // word.
  if (!joined() && abandoned_ != 0 && (frame.has_goodbye() || frame.has_trouble()))
    context_.Send(abandoned_, frame, kRankStream);
  if (state_ < State::kGreeting) return false;
  if (!root_reads_records_ && frame.has_progress()) {
    for (auto& state : *frame.mutable_progress()->mutable_communicators())
      diagnosis::AddCallTexts(state);
  } else if (!root_reads_records_ && frame.goodbye().has_state()) {
    diagnosis::AddCallTexts(*frame.mutable_goodbye()->mutable_state());
  }
  context_.Send(connection_, frame, kRankStream);
  return joined();
}

v1::LostRoot RootConnection::AsLost() const {
  v1::LostRoot lost;
  lost.set_address(ToString(context_.config().root));
  lost.set_started_unix_seconds(root_started_);
  return lost;
}

bool RootConnection::OnFrame(v1::Frame& frame) {
  unanswered_beats_ = 0;
  if (frame.has_heartbeat()) return true;  // The relay's echo, which says nothing of the root.
  heard_ = context_.now();
  if (frame.has_welcome()) {
    OnWelcome(frame.welcome());
  } else if (frame.has_refusal()) {
    OnRefusal(frame.refusal().finding());
  } else if (frame.has_table_chunk()) {
    OnTableChunk(*frame.mutable_table_chunk());
  } else if (frame.has_farewell() && frame.farewell().communicator() == 0) {
    if (context_.config().root.hosted) return true;  // A daemon that stops may start again.
    search_.OnRootStopping();
    said_farewell_ = true;
    if (join_.running()) Retire();
  } else {
    return false;
  }
  return true;
}

void RootConnection::OnWelcome(const v1::Welcome& welcome) {
  search_.OnWelcome(welcome, reached_);
  said_farewell_ = false;
  if (abandoned_ != 0) context_.Emit(effect::Close{std::exchange(abandoned_, 0)});
  hello_.mutable_identity()->set_attempt(welcome.attempt());
  root_started_ = welcome.started_unix_seconds();
  root_reads_records_ = welcome.reads_call_records();
  verdict_patience_ =
      std::max(verdict_patience_, BoundedDuration(welcome.verdict_ms()) + timeouts::kVerdictSlack);
  if (join_.forming()) {
    join_.OnWelcome(BoundedDuration(welcome.remaining_ms()));
    join_.NoteWait(
        "peers", absl::StrCat("joined the root at ", reached_, relayed_ ? " through musterd" : ""),
        30s);
  }
  // A welcome comes again whenever the deadline moves.
  if (std::exchange(state_, State::kJoined) == State::kJoined) return;
  told_of_death_ = false;
  TellDaemonPort();
  const RankConfig& config = context_.config();
  v1::Frame frame;
  if (welcome.wants_hosts()) {
    frame.mutable_expected_hosts()->set_hosts(config.expected_hosts);
    Send(frame);
  }
  if (!config.long_ring_order.empty()) {
    frame.mutable_ring_order()->mutable_ranks()->Add(config.long_ring_order.begin(),
                                                     config.long_ring_order.end());
    Send(frame);
  }
  context_.CheckInJoined(reached_, welcome.attempt());
  context_.Emit(effect::TellWrapper{});
}

void RootConnection::OnRefusal(const v1::Finding& finding) {
  Disconnect();
  const bool wrong_job = proto::HasCause(finding, Cause::kWrongJob);
  if (join_.running()) {
    context_.Log(LogLevel::kWarn,
                 "the root no longer takes this rank: " + proto::RenderLine(finding));
    Retire();
  } else if (wrong_job || proto::HasCause(finding, Cause::kUnauthorized)) {
    // This job's root may be at another of the ports, or may get this one later.
    search_.OnRefusedByAnotherJob();
    OnError({wrong_job ? Kind::kNotMuster : Kind::kUnauthorized,
             absl::StrCat(reached_, ": ", finding.detail())});
  } else {
    Setback refusal{finding};
    context_.AddHosts(refusal.finding);
    GiveUp(std::move(refusal));
  }
}

void RootConnection::OnTableChunk(v1::TableChunk& chunk) {
  if (join_.phase() != Phase::kJoining) return;
  if (chunk.in_file()) {
    AbandonRelay("musterd's copy of the table cannot be read");
    return;
  }
  if (chunk.offset() == table_bytes_.size()) table_bytes_ += chunk.data();
  if (table_bytes_.size() != chunk.total()) return;
  auto table = proto::DecodeTable(std::exchange(table_bytes_, {}));
  if (table.ok() && table->size() == context_.size()) {
    join_.OnTable(*std::move(table));
    CheckOwnAddress();
  } else {
    GiveUp({context_.BlameSelf(Cause::kLocalError, "the root sent a malformed cluster table")});
  }
}

void RootConnection::CheckOwnAddress() {
  // On the root's host, the root has replaced a loopback address with the one that others use.
  if (!net::IsLoopback(hello_.address()) || !root_is_remote_) return;
  const proto::ClusterTable& table = *context_.table();
  const auto is_here = [&](const proto::ClusterTable::Host& host) {
    return host.domain == table.host(context_.rank()).domain;
  };
  const std::optional<uint32_t> holder = search_.root_rank();
  if (holder ? is_here(table.host(*holder)) : std::ranges::all_of(table.hosts, is_here)) return;
  GiveUp({context_.Blame(Cause::kSettingMismatch, {}, proto::confidence::kObserved,
                         absl::StrCat(context_.config().interface.Setting(), " makes rank ",
                                      context_.rank(), " advertise ", net::IpText(hello_.address()),
                                      ", which the job's other hosts cannot reach"),
                         absl::StrCat("remove ", context_.config().interface.source,
                                      ", or choose in it the network between the hosts"))});
}

void RootConnection::Beat() {
  const Instant now = context_.now();
  const bool hurried = relayed_ && join_.forming() && join_.deadline() - now < timeouts::kRecovery;
  if (relayed_ && unanswered_beats_ > 0) relay_doubted_until_ = now + timeouts::kRecovery;
  if (unanswered_beats_ == 0) first_unanswered_ = now;
  if (relayed_ && ++unanswered_beats_ > (hurried ? 1 : timeouts::kMaxUnansweredBeats)) {
    AbandonRelay("musterd has stopped answering");
    return;
  }
  wake_at_ = now + (hurried ? timeouts::kHurriedHeartbeatPeriod : timeouts::kHeartbeatPeriod);
  Send(HeartbeatFrame());
}

bool RootConnection::AbandonSilentRelay() {
  if (!relayed_ || !joined() || retired_ || unanswered_beats_ == 0 ||
      context_.now() - first_unanswered_ < timeouts::kRelayAnswer) {
    return false;
  }
  relay_doubted_until_ = context_.now() + timeouts::kRecovery;
  AbandonRelay("musterd has stopped answering");
  return true;
}

void RootConnection::AbandonRelay(absl::string_view why) {
  tries_relay_ = false;
  abandoned_ = std::exchange(connection_, 0);
  OnClosed(why);
}

void RootConnection::OnClosed(absl::string_view why) {
  const bool was_joined = joined();
  Disconnect();
  if (retired_) return;
  const std::string text = absl::StrCat(reached_, ": ", why);
  if (was_joined) {
    context_.Log(LogLevel::kInfo, "lost the root at " + text);
    Dial();
    return;
  }
  // The relay has not even carried the hello, so it may be what is wrong.
  if (relayed_) tries_relay_ = false;
  OnError({Kind::kNotMuster, text});
}

void RootConnection::Disconnect() {
  if (connection_ != 0) context_.Emit(effect::Close{std::exchange(connection_, 0)});
  state_ = State::kIdle;
  wake_at_ = kNever;
}

void RootConnection::OnError(const net::DialError& error) {
  if (retired_) return;
  RootSearch::Next next = search_.OnError(error);
  wake_at_ = next.dial_at;
  if (daemon_port() != 0) search_.AskAboutRoot(daemon_port());
  if (!next.give_up) return;
  if (relay_in_doubt() && proto::HasCause(*next.give_up, Cause::kExited)) {
    next.give_up->set_confidence(proto::confidence::kUnknown);
    absl::StrAppend(next.give_up->mutable_detail(),
                    ", perhaps over a failure that this host's musterd has not passed on");
  }
  // The root's rank may have left because of an earlier death, which is then the cause.
  GiveUp({context_.config().predecessors.FindDead().value_or(*next.give_up)});
}

void RootConnection::GiveUp(Setback setback) {
  if (retired_) return;
  Retire();
  // The wrapper would only announce this rank to a root that has turned it away, or is not there.
  if (!proto::HasCause(setback.finding, Cause::kResourceLimit))
    context_.Emit(effect::TellWrapper{});
  setback_ = std::move(setback);
}

void RootConnection::Retire() {
  retired_ = true;
  if (state_ < State::kGreeting) Disconnect();
}

bool RootConnection::rejoining() const {
  return (state_ == State::kDialing || state_ == State::kGreeting) && search_.first_try();
}

void RootConnection::LookForTheDead() {
  const Predecessors& predecessors = context_.config().predecessors;
  const bool waits = !retired_ && join_.phase() == Phase::kJoining && !predecessors.inits.empty();
  // Another init's core learns of a death, and no event tells this one.
  next_look_ = waits ? context_.now() + timeouts::kWatchPeriod : kNever;
  // The rank first tries to join, so that the root can tell those ranks that know of no death.
  if (!waits || (!joined() && search_.first_try())) return;
  std::optional<v1::Finding> dead = predecessors.FindDead();
  if (!dead) {
    // The process may have ended on a verdict that this rank is about to read, so look twice.
    dead = predecessors.FindEnded(/*joined=*/false);
    if (!dead && joined()) dead = predecessors.FindEnded(/*joined=*/true);
    ended_since_ = dead ? std::min(ended_since_, context_.now()) : kNever;
    if (!dead || context_.now() - ended_since_ < timeouts::kWatchPeriod) return;
  }
  const std::optional<uint32_t> holder = search_.root_rank();
  if (!joined() || (holder && proto::SuspectsOf(*dead).contains(*holder))) {
    GiveUp({*std::move(dead)});
  } else if (!std::exchange(told_of_death_, true)) {
    // The dead rank may have given up on a root that is frozen. A root that runs fails the init at
    // once, and one that does not is named at the deadline.
    Send(TroubleFrame(v1::Trouble::FINDING, 0, *dead));
  }
}

void RootConnection::Advance() {
  if (!retired_ && join_.TimedOut()) {
    GiveUp({search_.ExplainTimeout(state_ >= State::kGreeting, relay_in_doubt()), 0,
            /*timed_out=*/true});
  }
  LookForTheDead();
  if (wake_at_ <= context_.now()) state_ == State::kIdle ? Dial() : Beat();
}

}  // namespace muster::client
