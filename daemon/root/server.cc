#include "daemon/root/server.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include <algorithm>
#include <deque>
#include <unordered_map>

#include "config/address.h"
#include "daemon/root/core/root.h"

namespace muster::root {
namespace {

using namespace std::chrono_literals;

// A connection that carries no rank is closed after this long.
constexpr auto kVisitLimit = 10s;
// What a daemon's roots leave of its descriptors, for stored reports, local queries and gRPC.
constexpr uint64_t kDaemonSpareDescriptors = 8;

Root::Config CoreConfig(const Server::Options& options) {
  const auto address = config::ParseHostPort(options.address.substr(options.address.rfind('/') + 1),
                                             config::kDaemonPort);
  const uint16_t port = address.ok() ? address->port : config::kDaemonPort;
  return {.address = options.address,
          .daemon_port = options.daemon ? port : uint16_t{0},
          .needs_key = !options.credentials.empty(),
          .job = options.job,
          .max_jobs = options.max_jobs};
}

Closure ClosureOf(const absl::Status& why) {
  if (why.ok()) return Closure::kClosed;
  return absl::IsDeadlineExceeded(why) ? Closure::kTimedOut : Closure::kReset;
}

// A healthy job is sent nothing, so only this ends the connections of a host that has vanished. A
// frozen process's kernel still answers. Accepted sockets inherit it.
void KeepAlive(int listener) {
  const auto set = [listener](int level, int name, int value) {
    setsockopt(listener, level, name, &value, sizeof(value));
  };
  set(SOL_SOCKET, SO_KEEPALIVE, 1);
  set(IPPROTO_TCP, TCP_KEEPIDLE, 60);
  set(IPPROTO_TCP, TCP_KEEPINTVL, 10);
}

}  // namespace

class Server::Impl {
 public:
  Impl(net::Loop& loop, Options options)
      : loop_(loop),
        options_(std::move(options)),
        core_(CoreConfig(options_)),
        gate_(loop, {.credentials = options_.credentials,
                     .daemon = options_.daemon,
                     .on_caller = std::bind_front(&Impl::OnCaller, this),
                     .spare_descriptors = options_.daemon ? kDaemonSpareDescriptors : 0,
                     .on_exhausted = [this] { OnExhausted(); }}),
        wake_(loop),
        sweep_(loop),
        resumption_(loop, [this](net::Clock::duration asleep) {
          Apply(event::Resumed{std::chrono::ceil<Duration>(asleep)});
        }) {}

  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;

  ~Impl() {
    v1::Frame stopping;
    stopping.mutable_farewell();
    for (const auto& [id, client] : clients_) client.connection->Send(stopping);
  }

  void Ask(const v1::Query& query, const Asker& asker, Reply reply) {
    replies_[++last_id_] = std::move(reply);
    Apply(event::Asked{last_id_, query, asker});
  }

  void Apply(const Event& event) {
    const Instant now = loop_.now();
    core_.SetCalendar({now, UnixNow()});
    Effects effects = core_.On(event, now);
    for (const auto& log : effects.logs) options_.log(log.level, log.line);
    for (auto& send : effects.sends) Queue(send.to, std::move(send.payload));
    for (const ConnectionId id : effects.closes) Close(id);
    if (core_.next_wake() < armed_) {
      armed_ = core_.next_wake();
      wake_.At(armed_, [this] {
        armed_ = kNever;
        Apply(event::Woken{});
      });
    }
    if (options_.on_bulletin) {
      for (const auto& [key, bulletin, ends_job] : effects.outcomes) {
        options_.on_bulletin(key, bulletin, ends_job);
      }
    }
    for (auto& [id, answer] : effects.answers) replies_.extract(id).mapped()(std::move(answer));
    if (options_.on_idle && core_.served() && idle()) options_.on_idle();
  }

  bool idle() const { return clients_.empty() && core_.Idle(); }

  bool owes_verdict() const { return core_.OwesVerdict(); }

  Stats stats() const {
    using Phase = Job::Phase;
    return {core_.Count(Phase::kJoining) + core_.Count(Phase::kLinking),
            core_.Count(Phase::kRunning), clients_.size(), gate_.strangers()};
  }

  net::Gate& gate() { return gate_; }
  void AlsoServe(const std::string& job) { core_.AlsoServe(job); }

 private:
  struct Client {
    std::unique_ptr<net::Connection> connection;
    Asker asker;
    bool dirty = false;
  };

  void OnCaller(std::unique_ptr<net::Connection> connection, const net::Caller& caller,
                uint32_t stream, v1::Frame& first) {
    const bool at_desk = caller.uid.has_value();
    if (at_desk && (caller.uid != geteuid() || !first.has_query())) return;
    if (first.has_lobby()) {
      if (options_.on_lobby) options_.on_lobby(std::move(connection), caller, first);
      return;
    }
    const ConnectionId id = ++last_id_;
    const net::Endpoint here = net::Endpoint::LocalOf(connection->socket());
    connection->Handle(std::bind_front(&Impl::OnFrame, this, id),
                       [this, id](const absl::Status& why) { Drop(id, ClosureOf(why)); });
    const bool local = caller.source.local() || caller.source.bytes() == here.bytes();
    clients_[id] = {std::move(connection), {caller.key, local, /*administrator=*/at_desk}};
    Apply(event::Connected{id, {caller.key, here.local() ? "" : here.bytes()}});
    OnFrame(id, stream, first);
    if (!core_.Joined(id)) LimitVisit(id);
  }

  void OnFrame(ConnectionId id, uint32_t stream, v1::Frame& frame) {
    const auto client = clients_.find(id);
    if (client == clients_.end()) return;
    const Asker& asker = client->second.asker;
    if (frame.has_query()) {
      const Reply reply = [this, id, alive = std::weak_ptr(alive_)](v1::Answer answer) {
        if (!alive.expired()) Answer(id, std::move(answer));
      };
      options_.on_query ? options_.on_query(frame.query(), Asker(asker), reply)
                        : Ask(frame.query(), asker, reply);
    } else if (frame.has_exit()) {
      // An Exit needs no further check, since whoever can join under this key can fail the job
      // anyway.
      Answer(id, {});
      Apply(event::Exited{asker.key, frame.exit()});
    } else {
      Apply(event::Received{{id, stream}, frame});
      if (frame.has_hello() && core_.Joined(id)) clients_.at(id).connection->Trust();
    }
  }

  void OnExhausted() {
    if (options_.free_descriptors && options_.free_descriptors()) return;
    Apply(event::Exhausted{net::DescriptorLimit()});
  }

  void Answer(ConnectionId id, v1::Answer answer) {
    v1::Frame frame;
    *frame.mutable_answer() = std::move(answer);
    Queue({id, 0}, proto::Encode(frame));
  }

  // Frames are written after the turn, so that a relay gets the replies to all its ranks at once.
  void Queue(Stream to, proto::Payload payload) {
    const auto client = clients_.find(to.connection);
    if (client == clients_.end()) return;
    client->second.connection->Queue(std::move(payload), to.id);
    if (std::exchange(client->second.dirty, true)) return;
    if (dirty_.empty()) Defer();
    dirty_.push_back(to.connection);
  }

  void Close(ConnectionId id) {
    if (dirty_.empty() && closing_.empty()) Defer();
    closing_.push_back(id);
  }

  void Defer() {
    loop_.Post([this, alive = std::weak_ptr(alive_)] {
      if (!alive.expired()) Flush();
    });
  }

  void Flush() {
    for (const ConnectionId id : std::exchange(dirty_, {})) {
      const auto client = clients_.find(id);
      if (client == clients_.end()) continue;
      client->second.dirty = false;
      client->second.connection->Flush();
    }
    for (const ConnectionId id : std::exchange(closing_, {})) {
      const auto client = clients_.find(id);
      if (client == clients_.end()) continue;
      // A slow reader gets a while longer for its last frames.
      client->second.connection->flushed() ? Drop(id, Closure::kReset) : LimitVisit(id, true);
    }
  }

  void LimitVisit(ConnectionId id, bool even_if_joined = false) {
    if (visits_.empty()) sweep_.After(kVisitLimit, [this] { Sweep(); });
    visits_.push_back({id, loop_.now() + kVisitLimit, even_if_joined});
  }

  void Sweep() {
    while (!visits_.empty() && visits_.front().until <= loop_.now()) {
      const Visit visit = visits_.front();
      visits_.pop_front();
      if (visit.even_if_joined || !core_.Joined(visit.id)) Drop(visit.id, Closure::kReset);
    }
    if (!visits_.empty()) sweep_.At(visits_.front().until, [this] { Sweep(); });
  }

  void Drop(ConnectionId id, Closure closure) {
    if (clients_.erase(id) != 0) Apply(event::Disconnected{id, closure});
  }

  struct Visit {
    ConnectionId id;
    net::Clock::time_point until;
    bool even_if_joined;
  };

  net::Loop& loop_;
  const Options options_;
  Root core_;
  net::Gate gate_;
  net::Timer wake_;
  net::Timer sweep_;
  net::Resumption resumption_;
  Instant armed_ = kNever;
  uint64_t last_id_ = 0;
  std::unordered_map<ConnectionId, Client> clients_;
  std::unordered_map<QueryId, Reply> replies_;
  std::vector<ConnectionId> dirty_;
  std::vector<ConnectionId> closing_;
  std::deque<Visit> visits_;
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();
};

Server::Server(net::Loop& loop, Options options)
    : impl_(std::make_unique<Impl>(loop, std::move(options))) {}
Server::~Server() = default;

void Server::AddListener(net::ForkClosedFd listener) {
  KeepAlive(listener.get());
  impl_->gate().AddListener(std::move(listener));
}

void Server::AlsoServe(const std::string& job) { impl_->AlsoServe(job); }

void Server::Ask(const v1::Query& query, const Asker& asker, Reply reply) {
  impl_->Ask(query, asker, std::move(reply));
}

void Server::TellExit(const std::string& key, const v1::Exit& exit) {
  impl_->Apply(event::Exited{key, exit});
}

void Server::TellLaunch(const Launch& launch) { impl_->Apply(event::Launched{launch}); }

bool Server::idle() const { return impl_->idle(); }
bool Server::owes_verdict() const { return impl_->owes_verdict(); }
Server::Stats Server::stats() const { return impl_->stats(); }

}  // namespace muster::root
