#include "client/core/peer_links.h"

#include "absl/strings/str_cat.h"
#include "client/core/failure.h"
#include "proto/diagnosis/joining.h"
#include "proto/wire/timeouts.h"

namespace muster::client {
namespace {

using namespace std::chrono_literals;
using proto::Cause;
using proto::confidence::kObserved;
using Kind = net::DialError::Kind;

// A frozen peer's kernel takes the connection, and the handshake then waits for the peer to thaw.
constexpr Duration kFrozenPeerDial = 60s;
constexpr size_t kMaxHeld = 4096;

// The abstract Unix socket on which a rank accepts shared-memory links. The name is derived from
// the rendezvous id, so the table need not store it, and another process cannot predict it and bind
// it early.
std::string LocalName(uint64_t rendezvous_id, uint32_t rank) {
  return absl::StrCat("@muster-", absl::Hex(rendezvous_id), "-", rank);
}

}  // namespace

void PeerLinks::Begin() {
  const uint64_t id = context_.table()->rendezvous_id;
  context_.Emit(effect::AcceptLinks{id, LocalName(id, context_.rank())});
}

PeerLinks::Attempt PeerLinks::NewAttempt(v1::Link::Purpose purpose, uint64_t communicator,
                                         uint32_t peer) const {
  return {context_.NewLink(purpose, communicator, peer), context_.TargetOf(peer), context_.now()};
}

void PeerLinks::DialData(const event::LinkWanted& wanted) {
  const DataLink link{wanted.communicator, wanted.peer, wanted.lane};
  if (tentative_.erase(link) != 0) return;
  if (wanted.tentative) tentative_.insert(link);
  Attempt attempt = NewAttempt(v1::Link::DATA, wanted.communicator, wanted.peer);
  attempt.link.set_lane(wanted.lane);
  if (wanted.shares_memory) attempt.target = {LocalName(attempt.link.session(), wanted.peer)};
  Dial(std::move(attempt));
}

void PeerLinks::DialControl(uint32_t peer) {
  if (peer == context_.rank() || !control_dialed_.insert(peer).second) return;
  Dial(NewAttempt(v1::Link::CONTROL, 0, peer));
}

void PeerLinks::LocateRoot(const event::LocateRoot& locate) {
  searches_[locate.shrink] = {locate.request,
                              locate.init,
                              {{context_.hindsight()}, locate.survivors},
                              context_.now() + context_.config().connect_timeout};
  Dial(NewAttempt(v1::Link::LOCATE_ROOT, locate.shrink, locate.survivors[0]));
}

void PeerLinks::PublishRoot(const event::PublishRoot& publish) {
  root_ports_[publish.shrink] = publish.port;
  Reconsider();
}

void PeerLinks::Dial(Attempt attempt) {
  const ConnectionId connection = context_.NewConnection();
  context_.Emit(effect::DialPeer{connection, attempt.target,
                                 attempt.peer_is_frozen ? kFrozenPeerDial : timeouts::kPeerDial,
                                 attempt.link.purpose() == v1::Link::DATA});
  dialing_.emplace(connection, std::move(attempt));
}

void PeerLinks::Cancel(uint64_t communicator) {
  const auto close = [&](ConnectionId connection, const v1::Link& link) {
    if (link.communicator() == communicator) context_.Emit(effect::Close{connection});
    return link.communicator() == communicator;
  };
  std::erase_if(dialing_, [&](const auto& each) { return close(each.first, each.second.link); });
  std::erase_if(tentative_,
                [&](const DataLink& link) { return std::get<0>(link) == communicator; });
  std::erase_if(held_, [&](const auto& each) { return close(each.first, each.second); });
  std::erase_if(pausing_,
                [&](const auto& each) { return each.second.link.communicator() == communicator; });
}

void PeerLinks::TellNeighbours(const v1::Frame& frame) {
  has_left_ |= frame.goodbye().last();
  if (neighbours_.empty()) return;
  const proto::Payload payload = proto::Encode(frame);
  for (const auto& [connection, peer] : neighbours_)
    context_.Emit(effect::Send{connection, 0, payload});
}

void PeerLinks::PrepareLaterInits() {
  const proto::ClusterTable& table = *context_.table();
  Hindsight& hindsight = *context_.hindsight();
  // A ring keeps a host's ranks together, so each is watched unless it is alone on its host. All
  // watch the root's rank, since without that there is no root to pass the news on.
  std::set<uint32_t> peers;
  for (const auto& [connection, peer] : neighbours_) peers.insert(peer);
  if (hindsight.root_rank) peers.insert(*hindsight.root_rank);
  for (const uint32_t peer : peers) {
    const proto::ClusterTable::Host& host = table.host(peer);
    if (peer == context_.rank() || host.domain != table.host(context_.rank()).domain) continue;
    if (auto has_ended = context_.config().watch_listener(LocalName(table.rendezvous_id, peer)))
      hindsight.watches[peer] = {host.name, std::move(has_ended)};
  }
  if (context_.rank() == 0) hindsight.hosts = context_.ListHosts();
}

void PeerLinks::OnDialed(const event::Dialed& dialed) {
  const auto attempt = dialing_.find(dialed.connection);
  if (attempt == dialing_.end()) return;
  if (dialed.error) {
    OnError(dialed.connection, *dialed.error);
  } else if (dialed.daemon) {  // A daemon proves no secret, so it must not be taken for the peer.
    OnError(dialed.connection, {Kind::kUnauthorized, "a musterd listens there, not the rank"});
  } else {
    v1::Frame frame;
    *frame.mutable_link() = attempt->second.link;
    context_.Send(dialed.connection, frame);
  }
}

std::optional<uint32_t> PeerLinks::OnFrame(ConnectionId connection, const v1::Frame& frame) {
  if (const auto neighbour = neighbours_.find(connection); neighbour != neighbours_.end()) {
    unconfirmed_.erase(connection);
    if (frame.goodbye().last()) departed_.insert(neighbour->second);
    return neighbour->second;
  }
  if (dialing_.contains(connection)) OnReply(connection, frame);
  // A dialer must say nothing until it is answered.
  if (held_.erase(connection) != 0) context_.Emit(effect::Close{connection});
  return std::nullopt;
}

void PeerLinks::AddNeighbour(ConnectionId connection, uint32_t peer) {
  neighbours_[connection] = peer;
  if (!has_left_) return;
  v1::Frame frame;
  frame.mutable_goodbye()->set_last(true);
  context_.Send(connection, frame);
}

void PeerLinks::OnReply(ConnectionId connection, const v1::Frame& frame) {
  if (!frame.has_link() && !frame.has_root_location()) {
    const net::Target& target = dialing_.at(connection).target;
    OnError(connection, {Kind::kUnauthorized, absl::StrCat("another job listens at ", target.host,
                                                           " port ", target.port)});
    return;
  }
  const v1::Link link = std::move(dialing_.extract(connection).mapped().link);
  if (link.purpose() == v1::Link::DATA) {
    context_.Emit(effect::HandOver{connection, link.communicator(), link.to(), link.lane()});
  } else if (link.purpose() == v1::Link::CONTROL) {
    AddNeighbour(connection, link.to());
    if (join_.running()) {
      v1::Frame confirmation;
      confirmation.mutable_heartbeat();
      context_.Send(connection, confirmation);
    }
    join_.OnControlLink(link.to());
  } else {
    context_.Emit(effect::Close{connection});
    EndSearch(link.communicator(),
              Reply{.root_port = static_cast<uint16_t>(frame.root_location().port())});
  }
}

void PeerLinks::OnClosed(ConnectionId connection) {
  held_.erase(connection);
  if (dialing_.contains(connection))
    OnError(connection, {Kind::kNotMuster, "the connection was closed"});
  const auto neighbour = neighbours_.extract(connection);
  if (!neighbour) return;
  if (unconfirmed_.erase(connection) != 0) return;
  const uint32_t peer = neighbour.mapped();
  // The peer's goodbye may still be unread on another control link, whose own end will then decide.
  const auto same_peer = [&](const auto& other) {
    return other.second == peer && !unconfirmed_.contains(other.first);
  };
  if (departed_.contains(peer) || std::ranges::any_of(neighbours_, same_peer)) return;
  // The network can end a connection too, so only a closed port proves that the peer has died.
  Attempt attempt = NewAttempt(v1::Link::CONTROL, 0, peer);
  attempt.checks_for_death = true;
  Dial(std::move(attempt));
}

void PeerLinks::OnError(ConnectionId connection, const net::DialError& error) {
  context_.Emit(effect::Close{connection});
  Attempt attempt = std::move(dialing_.extract(connection).mapped());
  const v1::Link& link = attempt.link;
  if (link.purpose() == v1::Link::CONTROL && departed_.contains(link.to())) return;
  // The peer's host answers, and the peer is not there: the port is closed, or is another job's.
  const bool absent = error.kind == Kind::kRefused || error.kind == Kind::kUnauthorized;
  if (absent && attempt.checks_for_death) {
    departed_.insert(link.to());
    if (!IsNeeded(link.to())) return;
    setback_ = {context_.Blame(Cause::kExited, {link.to()}, kObserved,
                               "its process ended without a goodbye, and its port is closed",
                               diagnosis::kAdviceAfterSuddenExit)};
    return;
  }
  // A Unix socket is also absent while the peer has no table yet, so that is left to the root. A
  // neighbour that does not reply may be frozen or cut off, and that is left to the timeout.
  const Duration waited = Between(attempt.since, context_.now());
  const bool refuses = absent && attempt.target.port != 0 && waited >= timeouts::kRefusedPatience;
  const bool unreachable = error.kind == Kind::kNoReply && !attempt.checks_for_death &&
                           waited >= timeouts::kNoReplyPatience;
  const bool tentative = link.purpose() == v1::Link::DATA &&
                         tentative_.contains({link.communicator(), link.to(), link.lane()});
  if ((refuses || unreachable) && !tentative) {
    GiveUp(link, error.text);
    return;
  }
  attempt.peer_is_frozen = error.kind == Kind::kNotMuster && waited >= timeouts::kPeerDial;
  const Instant next_try = context_.now() + 1ms * (1 << std::min(attempt.tries++, 9));
  pausing_.emplace(next_try, std::move(attempt));
}

// A last goodbye can be lost with the connection, when the peer's kernel resets it on closing.
bool PeerLinks::IsNeeded(uint32_t peer) const {
  return !join_.running() || std::ranges::any_of(communicators_, [&](const auto& each) {
    const diagnosis::RankView* view = each.second.neighbours.Find(peer);
    return (view == nullptr || !view->departed()) &&
           std::ranges::count(each.second.members(), peer) != 0;
  });
}

void PeerLinks::GiveUp(const v1::Link& link, const std::string& error) {
  if (link.purpose() == v1::Link::LOCATE_ROOT) {
    EndSearch(link.communicator(), SearchFailure(link.communicator(), /*timed_out=*/false));
    return;
  }
  std::string detail = absl::StrCat("rank ", link.from(), " cannot open a connection to rank ",
                                    link.to(), ": ", error);
  // After the go, a further control link is only a second watch, and its peer may have finished.
  if (link.purpose() == v1::Link::CONTROL && join_.running()) {
    context_.Log(config::LogLevel::kInfo, std::move(detail));
    return;
  }
  failed_link_ = {context_.Blame(Cause::kLinkDown, {link.from(), link.to()}, kObserved, detail,
                                 "let the hosts open connections to each other's ports "
                                 "(MUSTER_PORT_RANGE), and check MUSTER_SOCKET_IFNAME"),
                  link.communicator() == 0 ? link.session() : link.communicator()};
}

absl::Status PeerLinks::SearchFailure(uint64_t shrink, bool timed_out) const {
  const v1::Finding finding = context_.Blame(
      Cause::kRootUnreachable, {searches_.at(shrink).predecessors.former_ranks[0]}, kObserved,
      timed_out ? "the lowest survivor has not called muster_comm_shrink alike"
                : "the lowest survivor cannot be reached",
      "exclude every rank that is gone, and the same ranks everywhere");
  return FailureOf(context_.NewVerdict({finding, 0, timed_out}), context_.rank());
}

std::optional<absl::Status> PeerLinks::FindDeadSurvivor(const Search& search) const {
  std::optional<v1::Finding> dead = search.predecessors.FindDead();
  if (!dead) return std::nullopt;
  // The report is the shrink's, like that of a survivor which has got as far as joining.
  const std::vector<uint32_t>& survivors = search.predecessors.former_ranks;
  v1::Verdict verdict = context_.NewVerdict({*std::move(dead)});
  v1::Report& report = *verdict.mutable_report();
  report.set_init(search.init);
  report.set_world_size(survivors.size());
  report.clear_joined();
  report.clear_root();
  report.clear_elapsed_seconds();
  return FailureOf(verdict, std::ranges::find(survivors, context_.rank()) - survivors.begin());
}

void PeerLinks::EndSearch(uint64_t shrink, absl::StatusOr<Reply> result) {
  Cancel(shrink);
  context_.Complete(searches_.extract(shrink).mapped().request, std::move(result));
}

void PeerLinks::OnAccepted(const event::Accepted& accepted) {
  if (Answer(accepted.connection, accepted.link)) return;
  if (held_.size() < kMaxHeld) {
    held_[accepted.connection] = accepted.link;
  } else {
    context_.Emit(effect::Close{accepted.connection});  // The dialer tries again.
  }
}

void PeerLinks::Reconsider() {
  std::erase_if(held_, [&](const auto& each) { return Answer(each.first, each.second); });
}

bool PeerLinks::Answer(ConnectionId connection, const v1::Link& link) {
  v1::Frame reply;
  if (!context_.IsForThisRank(link)) {
    reply.mutable_refusal();
  } else if (link.purpose() == v1::Link::LOCATE_ROOT) {
    if (!root_ports_.contains(link.communicator())) return false;
    reply.mutable_root_location()->set_port(root_ports_.at(link.communicator()));
  } else {
    if (link.purpose() == v1::Link::DATA && !communicators_.contains(link.communicator()))
      return false;
    *reply.mutable_link() = link;
  }
  context_.Send(connection, reply);
  if (!reply.has_link()) {
    context_.Emit(effect::Close{connection});
  } else if (link.purpose() == v1::Link::DATA) {
    context_.Emit(effect::HandOver{connection, link.communicator(), link.from(), link.lane()});
  } else {
    AddNeighbour(connection, link.from());
    if (join_.running()) unconfirmed_.insert(connection);
  }
  return true;
}

void PeerLinks::Advance() {
  while (!pausing_.empty() && pausing_.begin()->first <= context_.now()) {
    Dial(std::move(pausing_.extract(pausing_.begin()).mapped()));
  }
}

void PeerLinks::AdvanceSearches() {
  for (auto next = searches_.begin(); next != searches_.end();) {
    const auto& [shrink, search] = *next++;
    if (auto failure = FindDeadSurvivor(search)) {
      EndSearch(shrink, *std::move(failure));
    } else if (search.until <= context_.now()) {
      EndSearch(shrink, SearchFailure(shrink, /*timed_out=*/true));
    }
  }
}

Instant PeerLinks::next_wake() const {
  Instant wake = pausing_.empty() ? kNever : pausing_.begin()->first;
  for (const auto& [shrink, search] : searches_) wake = std::min(wake, search.until);
  return wake;
}

}  // namespace muster::client
