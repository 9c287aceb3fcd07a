#include "proto/net/gate.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include <cerrno>

#include "absl/strings/str_cat.h"
#include "proto/report/finding.h"

namespace muster::net {

using namespace std::chrono_literals;

struct Gate::Listener {
  Listener(Loop& loop, ForkClosedFd listener)
      : socket(std::move(listener)), watch(loop, socket.get()), pause(loop) {}
  ForkClosedFd socket;
  Watch watch;
  Timer pause;
};

struct Gate::Pending {
  std::string source;
  Clock::time_point since;
  std::unique_ptr<Connection> connection;
  v1::Challenge challenge;
  Caller caller;
  bool accepted = false;
};

Gate::Gate(Loop& loop, Options options)
    : loop_(loop), options_(std::move(options)), keyring_{options_.credentials}, sweep_(loop) {}
Gate::~Gate() = default;

void Gate::AddListener(ForkClosedFd listener) {
  // A socket that systemd passed in may lack both TCP_NODELAY and O_NONBLOCK.
  const int on = 1;
  setsockopt(listener.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
  fcntl(listener.get(), F_SETFL, fcntl(listener.get(), F_GETFL) | O_NONBLOCK);
  Listener& added = listeners_.emplace_back(loop_, std::move(listener));
  added.watch.OnReadable([this, &added] { Accept(added); });
}

void Gate::SetKeyring(std::vector<Credentials> keyring) {
  keyring_ = std::move(keyring);
  if (keyring_.empty()) keyring_.emplace_back();
}

void Gate::Accept(Listener& listener) {
  constexpr int kPerTurn = 64;
  const auto again = [this, &listener] { Accept(listener); };
  const uint64_t limit = DescriptorLimit();
  for (int i = 0; i < kPerTurn; ++i) {
    sockaddr_storage storage{};
    socklen_t length = sizeof(storage);
    auto* source = reinterpret_cast<sockaddr*>(&storage);
    ForkClosedFd socket(
        accept4(listener.socket.get(), source, &length, SOCK_NONBLOCK | SOCK_CLOEXEC));
    // The kernel gives out the lowest free number, so all below the socket's are taken.
    if (socket && socket.get() + options_.spare_descriptors >= limit) {
      TurnAway(std::move(socket));
    } else if (socket) {
      Greet(std::move(socket), Endpoint(source, length));
    } else if (errno == EAGAIN) {
      break;
    } else if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM) {
      DropOlderThan(2s);
      listener.pause.After(20ms, again);
      if (options_.on_exhausted) options_.on_exhausted();
      return;
    }
  }
  listener.watch.OnReadable(again);
}

void Gate::TurnAway(ForkClosedFd socket) {
  // A Refusal would make a dialer of release 0.1.0 give up as unauthorized. After a Challenge and a
  // close, that dialer tries again.
  v1::Frame frame;
  *frame.mutable_challenge() = keyring_.front().Challenge(options_.daemon);
  frame.mutable_challenge()->set_exhausted_limit(DescriptorLimit());
  Connection(loop_, std::move(socket)).Send(frame);
  DropOlderThan(2s);
  if (options_.on_exhausted) options_.on_exhausted();
}

void Gate::Greet(ForkClosedFd socket, const Endpoint& source) {
  Caller caller{.source = source};
  ucred peer{};
  socklen_t length = sizeof(peer);
  if (source.family() == AF_UNIX &&
      getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0) {
    caller.uid = peer.uid;
    caller.pid = peer.pid;
  }
  const std::string name = caller.uid ? absl::StrCat("uid ", *caller.uid) : source.bytes();
  Queue& queue = pending_[name];
  if (queue.size() >= kMaxPendingPerSource) Drop(queue.begin());
  const auto pending = queue.insert(
      queue.end(), {name, loop_.now(), std::make_unique<Connection>(loop_, std::move(socket)),
                    keyring_.front().Challenge(options_.daemon), std::move(caller)});
  v1::Frame frame;
  *frame.mutable_challenge() = pending->challenge;
  pending->connection->Send(frame);
  pending->connection->Handle(
      [this, pending](uint32_t stream, v1::Frame& next) { OnFrame(pending, stream, next); },
      [this, pending](const absl::Status&) { Drop(pending); });
  if (!std::exchange(sweeping_, true)) sweep_.After(1s, [this] { Sweep(); });
}

void Gate::OnFrame(Queue::iterator pending, uint32_t stream, v1::Frame& frame) {
  if (pending->accepted) {
    std::unique_ptr<Connection> connection = std::move(pending->connection);
    const Caller caller = std::move(pending->caller);
    Forget(pending);
    options_.on_caller(std::move(connection), caller, stream, frame);
    return;
  }
  if (!frame.has_proof()) {
    Drop(pending);
    return;
  }
  v1::Frame reply;
  absl::StatusOr<std::string> key;
  for (const Credentials& credentials : keyring_) {
    key = credentials.Verify(pending->challenge, frame.proof());
    if (!key.ok()) continue;
    if (!key->empty()) pending->caller.credentials = credentials;
    break;
  }
  if (!key.ok()) {
    *reply.mutable_refusal()->mutable_finding() = proto::MakeFinding(
        proto::Cause::kUnauthorized, {}, proto::confidence::kObserved, key.status().message());
    pending->connection->Send(reply);
    Drop(pending);
    return;
  }
  pending->accepted = true;
  pending->caller.key = *std::move(key);
  reply.mutable_accepted()->set_mac(
      pending->caller.credentials.AcceptanceMac(pending->challenge, frame.proof()));
  pending->connection->Send(reply);
}

void Gate::Drop(Queue::iterator pending) {
  ++strangers_;
  Forget(pending);
}

void Gate::Forget(Queue::iterator pending) { pending_[pending->source].erase(pending); }

void Gate::DropOlderThan(Clock::duration age) {
  const Clock::time_point limit = loop_.now() - age;
  for (auto& [source, queue] : pending_) {
    while (!queue.empty() && queue.front().since < limit) Drop(queue.begin());
  }
  std::erase_if(pending_, [](const auto& entry) { return entry.second.empty(); });
}

void Gate::Sweep() {
  DropOlderThan(kHandshakeTimeout);
  sweeping_ = !pending_.empty();
  if (sweeping_) sweep_.After(1s, [this] { Sweep(); });
}

}  // namespace muster::net
