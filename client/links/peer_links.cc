#include "client/links/peer_links.h"

#include "absl/strings/str_cat.h"

namespace muster::client {
namespace {

using namespace std::chrono_literals;
using Kind = net::DialError::Kind;

constexpr auto kDialTimeout = 2500ms;
// A frozen peer's kernel takes the connection, and the handshake waits for it to thaw.
constexpr auto kFrozenTimeout = 60s;
// Time for the root to say that a peer which refuses has died or left.
constexpr auto kRefusedPatience = 3s;
constexpr auto kNoReplyPatience = 5s;
constexpr size_t kMaxHeld = 4096;

// From the table, so that it needs no field there, and is not known before the job has formed.
std::string LocalName(uint64_t session, uint32_t rank) {
  return absl::StrCat("@muster-", absl::Hex(session), "-", rank);
}

}  // namespace

struct PeerLinks::Outbound {
  explicit Outbound(net::Loop& loop) : retry(loop) {}
  v1::Link link;
  net::Target target;
  // The peer had a control link, and lost it: a refusal means that it has died.
  bool verifying = false;
  std::function<void(uint16_t)> found;
  int tries = 0;
  bool frozen = false;
  net::Clock::time_point since = net::Clock::now();
  net::Timer retry;
  std::optional<net::Dial> dial;
  std::unique_ptr<net::Connection> connection;
};

absl::StatusOr<net::ForkClosedFd> PeerLinks::Listen(const InitConfig& init) {
  // The root's own ports are left to it.
  std::vector<uint16_t> ports = init.settings.ports;
  if (ports.size() > init.root.ports.size()) {
    std::erase_if(ports,
                  [&](uint16_t port) { return std::ranges::count(init.root.ports, port) != 0; });
  }
  // A rank that advertises loopback may yet be reached at the root's address.
  const auto address = net::Endpoint::FromIp(init.ip, 0);
  return net::ListenTcp(address && !address->local() ? init.ip : "", ports);
}

PeerLinks::PeerLinks(net::Loop& loop, const InitConfig& init, net::ForkClosedFd listener,
                     Handlers handlers)
    : loop_(loop),
      init_(init),
      handlers_(std::move(handlers)),
      gate_(loop, {.credentials = init.credentials,
                   .on_caller =
                       [this](auto connection, const net::Caller& caller, uint32_t,
                              v1::Frame& first) { OnCaller(std::move(connection), caller, first); },
                   .on_exhausted = handlers_.on_exhausted}) {
  gate_.AddListener(std::move(listener));
}

PeerLinks::~PeerLinks() {
  if (gate_.strangers() != 0) {
    init_.log->Info(absl::StrCat("dropped ", gate_.strangers(), " strangers at this rank's port"));
  }
}

absl::Status PeerLinks::SetTable(const proto::ClusterTable& table) {
  table_ = &table;
  auto local = net::Listen(*net::Endpoint::Unix(LocalName(table.rendezvous_id, init_.rank)));
  if (!local.ok()) return local.status();
  gate_.AddListener(*std::move(local));
  Reconsider();
  return absl::OkStatus();
}

PeerLinks::Dialing PeerLinks::Begin(v1::Link::Purpose purpose, uint64_t communicator,
                                    uint32_t peer) {
  const auto outbound = outbound_.emplace(outbound_.end(), loop_);
  outbound->link.set_purpose(purpose);
  outbound->link.set_session(table_->rendezvous_id);
  outbound->link.set_communicator(communicator);
  outbound->link.set_from(init_.rank);
  outbound->link.set_to(peer);
  const auto address = net::Endpoint::FromBytes(table_->host(peer).address, 0);
  outbound->target = {address->ip(), table_->ports[peer], AF_UNSPEC, init_.ip};
  return outbound;
}

void PeerLinks::DialData(uint64_t communicator, uint32_t peer, uint32_t lane, bool shares_memory) {
  const Dialing outbound = Begin(v1::Link::DATA, communicator, peer);
  outbound->link.set_lane(lane);
  if (shares_memory) outbound->target = {LocalName(table_->rendezvous_id, peer)};
  Try(outbound);
}

void PeerLinks::DialControl(uint32_t peer) {
  if (peer != init_.rank && dialed_.insert(peer).second) Try(Begin(v1::Link::CONTROL, 0, peer));
}

void PeerLinks::LocateRoot(uint64_t id, uint32_t peer, std::function<void(uint16_t)> found) {
  const Dialing outbound = Begin(v1::Link::LOCATE_ROOT, id, peer);
  outbound->found = std::move(found);
  Try(outbound);
}

void PeerLinks::PublishRoot(uint64_t id, uint16_t port) {
  roots_[id] = port;
  Reconsider();
}

void PeerLinks::Cancel(uint64_t communicator) {
  outbound_.remove_if([&](const Outbound& o) { return o.link.communicator() == communicator; });
  held_.remove_if([&](const Held& held) { return held.link.communicator() == communicator; });
}

void PeerLinks::Try(Dialing outbound) {
  const net::Clock::duration timeout = outbound->frozen ? kFrozenTimeout : kDialTimeout;
  outbound->dial.emplace(
      loop_, outbound->target, init_.credentials, timeout,
      [this, outbound](net::Dial::Result dialed) {
        if (!dialed.connection) {
          OnDialError(outbound, dialed.error);
          return;
        }
        if (dialed.daemon) {  // Which proves no secret.
          OnDialError(outbound, {Kind::kUnauthorized, "a musterd listens there, not the rank"});
          return;
        }
        outbound->connection = std::move(dialed.connection);
        outbound->connection->set_exact_reads(outbound->link.purpose() == v1::Link::DATA);
        v1::Frame frame;
        *frame.mutable_link() = outbound->link;
        outbound->connection->Send(frame);
        outbound->connection->Handle(
            [this, outbound](uint32_t, v1::Frame& reply) { OnReply(outbound, reply); },
            [this, outbound](const absl::Status&) {
              OnDialError(outbound, {Kind::kNotMuster, "the connection was closed"});
            });
      });
}

void PeerLinks::OnReply(Dialing outbound, const v1::Frame& frame) {
  if (!frame.has_link() && !frame.has_root_location()) {
    OnDialError(outbound,
                {Kind::kUnauthorized, absl::StrCat("another job listens at ", outbound->target.host,
                                                   " port ", outbound->target.port)});
    return;
  }
  const v1::Link link = outbound->link;
  const auto found = std::move(outbound->found);
  std::unique_ptr<net::Connection> connection = std::move(outbound->connection);
  outbound_.erase(outbound);
  if (link.purpose() == v1::Link::DATA) {
    handlers_.on_data_link(link.communicator(), link.to(), link.lane(), connection->Release());
  } else if (link.purpose() == v1::Link::CONTROL) {
    Keep(link.to(), std::move(connection));
    handlers_.on_control_link(link.to());
  } else {
    found(static_cast<uint16_t>(frame.root_location().port()));
  }
}

void PeerLinks::OnDialError(Dialing outbound, const net::DialError& error) {
  outbound->connection.reset();
  const v1::Link link = outbound->link;
  const auto waited = net::Clock::now() - outbound->since;
  const bool absent = error.kind == Kind::kRefused || error.kind == Kind::kUnauthorized;
  if (error.kind == Kind::kExhausted) {
    handlers_.on_exhausted();
  } else if (link.purpose() == v1::Link::CONTROL && departed_.contains(link.to())) {
    outbound_.erase(outbound);
    return;
  } else if (absent && outbound->verifying) {
    outbound_.erase(outbound);
    departed_.insert(link.to());
    handlers_.on_exit(link.to());
    return;
  } else if (absent && outbound->target.port == 0) {
    // The peer does not hold the table yet, or has gone; either way the root will know.
  } else if (waited >= (absent ? kRefusedPatience : kNoReplyPatience) &&
             (absent || (error.kind == Kind::kNoReply && !outbound->verifying))) {
    const auto found = std::move(outbound->found);
    outbound_.erase(outbound);
    found ? found(0) : handlers_.on_unreachable(link, error.text);
    return;
  }
  outbound->frozen = error.kind == Kind::kNotMuster && waited >= kDialTimeout;
  outbound->retry.After(1ms * (1 << std::min(outbound->tries++, 9)),
                        [this, outbound] { Try(outbound); });
}

void PeerLinks::OnCaller(std::unique_ptr<net::Connection> connection, const net::Caller& caller,
                         const v1::Frame& first) {
  if (!first.has_link() || caller.key.empty() != init_.credentials.empty() ||
      held_.size() >= kMaxHeld) {
    return;
  }
  Held held{first.link(), std::move(connection)};
  if (Accept(held)) return;
  const auto kept = held_.insert(held_.end(), std::move(held));
  kept->connection->Handle([this, kept](uint32_t, v1::Frame&) { held_.erase(kept); },
                           [this, kept](const absl::Status&) { held_.erase(kept); });
}

void PeerLinks::Reconsider() {
  for (auto held = held_.begin(); held != held_.end();) {
    held = Accept(*held) ? held_.erase(held) : std::next(held);
  }
}

bool PeerLinks::Accept(Held& held) {
  if (table_ == nullptr) return false;
  const v1::Link& link = held.link;
  v1::Frame reply;
  if (link.session() != table_->rendezvous_id || link.to() != init_.rank ||
      link.from() >= init_.size || link.lane() > UINT8_MAX) {
    reply.mutable_refusal();
  } else if (link.purpose() == v1::Link::LOCATE_ROOT) {
    if (!roots_.contains(link.communicator())) return false;
    reply.mutable_root_location()->set_port(roots_.at(link.communicator()));
  } else {
    if (link.purpose() == v1::Link::DATA && !handlers_.is_open(link.communicator())) return false;
    *reply.mutable_link() = link;
  }
  held.connection->Send(reply);
  if (!reply.has_link()) return true;
  if (link.purpose() == v1::Link::DATA) {
    handlers_.on_data_link(link.communicator(), link.from(), link.lane(),
                           held.connection->Release());
  } else {
    Keep(link.from(), std::move(held.connection));
  }
  return true;
}

void PeerLinks::Keep(uint32_t peer, std::unique_ptr<net::Connection> connection) {
  const auto kept = neighbours_.insert(neighbours_.end(), {peer, std::move(connection)});
  kept->connection->Trust();
  kept->connection->Handle(
      [this, peer](uint32_t, v1::Frame& frame) {
        if (frame.goodbye().last()) departed_.insert(peer);
        handlers_.on_frame(peer, frame);
      },
      [this, kept, peer](const absl::Status&) {
        neighbours_.erase(kept);
        // Its goodbye may still be unread on another link, whose own end will then decide.
        if (departed_.contains(peer) ||
            std::ranges::count(neighbours_, peer, &Neighbour::peer) != 0) {
          return;
        }
        const Dialing outbound = Begin(v1::Link::CONTROL, 0, peer);
        outbound->verifying = true;
        Try(outbound);
      });
}

void PeerLinks::TellNeighbours(const v1::Frame& frame) {
  const proto::Payload payload = proto::Encode(frame);
  for (const Neighbour& neighbour : neighbours_) {
    neighbour.connection->Queue(payload, 0);
    neighbour.connection->Flush();
  }
}

}  // namespace muster::client
