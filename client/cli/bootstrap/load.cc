#include "client/cli/bootstrap/load.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <unistd.h>

#include <array>
#include <stdexcept>

#include "proto/net/credentials.h"
#include "proto/net/socket.h"
#include "proto/wire/framing.h"
#include "proto/wire/timeouts.h"

namespace muster::cli::bootstrap {
namespace {

using namespace std::chrono_literals;

// Handshakes under way at once. More would overflow the listen queue, and time TCP's retries.
constexpr size_t kWindow = 256;
constexpr uint64_t kControl = UINT64_MAX;
constexpr auto kPatience = 60s;

class Poller {
 public:
  Poller() : epoll_(epoll_create1(EPOLL_CLOEXEC)) { Require(!!epoll_, "epoll_create1"); }

  void Set(int fd, uint64_t id, uint32_t events, int operation = EPOLL_CTL_ADD) {
    epoll_event event{.events = events, .data = {.u64 = id}};
    Require(epoll_ctl(epoll_.get(), operation, fd, &event) == 0, "epoll_ctl");
  }
  std::span<const epoll_event> Wait(int milliseconds) {
    const int count = epoll_wait(epoll_.get(), events_.data(), events_.size(), milliseconds);
    return {events_.data(), static_cast<size_t>(std::max(count, 0))};
  }
  // Empty if nothing has come. The bytes last until the next call.
  absl::string_view Read(int fd) {
    const ssize_t got = recv(fd, buffer_.data(), buffer_.size(), MSG_DONTWAIT);
    if (got == 0) throw std::runtime_error("a connection was closed early");
    Require(got > 0 || errno == EAGAIN, "recv");
    return {buffer_.data(), static_cast<size_t>(std::max<ssize_t>(got, 0))};
  }

 private:
  net::ForkClosedFd epoll_;
  std::array<epoll_event, 256> events_{};
  std::vector<char> buffer_ = std::vector<char>(size_t{256} << 10);
};

// Blocks, which only a message larger than the socket's buffer would notice.
void Write(int fd, absl::string_view bytes) {
  Require(send(fd, bytes.data(), bytes.size(), MSG_NOSIGNAL) == std::ssize(bytes), "send");
}

v1::Frame Parse(absl::string_view payload) {
  v1::Frame frame;
  if (!frame.ParseFromArray(payload.data(), static_cast<int>(payload.size())) ||
      frame.has_refusal()) {
    throw std::runtime_error("refused: " + frame.refusal().finding().detail());
  }
  return frame;
}

// One end of a connection, while it deals in small frames.
struct End {
  // Gives `on_frame` each whole frame until it returns false; what follows is left in `unread`.
  template <typename OnFrame>
  void Feed(absl::string_view bytes, const OnFrame& on_frame) {
    unread.append(bytes.data(), bytes.size());
    absl::string_view rest = unread;
    if (!greeted && rest.size() < proto::Preamble().size()) return;
    if (!std::exchange(greeted, true)) rest.remove_prefix(proto::Preamble().size());
    for (absl::string_view payload; TakeFrame(rest, payload) && on_frame(frames++, payload);) {
    }
    unread.erase(0, unread.size() - rest.size());
  }

  net::ForkClosedFd socket;
  std::string unread;
  bool greeted = false;
  size_t frames = 0;
};

class Load {
 public:
  Load(const Cluster& cluster, size_t first, size_t stride, int control)
      : cluster_(cluster), credentials_(cluster.secret), control_(control) {
    const auto connections = cluster.Connections();
    for (size_t i = first; i < connections.size(); i += stride) {
      Host& host = hosts_.emplace_back();
      host.index = connections[i][0] / cluster.ranks_per_host;
      v1::Frame frame;
      for (const uint32_t rank : connections[i]) {
        *frame.mutable_hello() = cluster.Hello(rank);
        host.hellos += OnWire(frame, ++host.ranks);
      }
      if (i != 0 || cluster.missing.empty()) continue;
      frame.mutable_expected_hosts()->set_hosts(cluster.HostList());
      host.hellos += OnWire(frame, 1);
    }
    decoder_.set_limit(proto::kMaxFrameBytes);
    decoder_.Feed(proto::Preamble());
  }

  void Run() {
    Write(control_, "!");
    if (read(control_, &port_, sizeof(port_)) != sizeof(port_)) return;
    poller_.Set(control_, kControl, EPOLLIN);
    result_.first_connect = net::Clock::now();
    while (finished_ < hosts_.size()) {
      while (connected_ < hosts_.size() && connected_ - welcomed_ < kWindow) Connect();
      if (!Poll()) return;
      if (net::Clock::now() - result_.first_connect > kPatience)
        throw std::runtime_error("timed out");
    }
    result_.done = net::Clock::now();
    if (cluster_.missing.empty() && !hosts_.empty()) CheckTable();
    Write(control_, {reinterpret_cast<const char*>(&result_), sizeof(result_)});
    // The ready round would take the processor from a load that is still being timed.
    char go = 0;
    if (read(control_, &go, 1) != 1) return;
    for (const Host& host : hosts_) {
      if (cluster_.missing.empty()) SayReady(host);
    }
    while (Poll()) {
    }
  }

 private:
  struct Host : End {
    uint32_t index = 0;
    uint32_t ranks = 0;
    std::string hellos;
    std::string expected_mac;
    bool welcomed = false;
    bool finished = false;
    bool wrong = false;
    size_t position = 0;  // In the broadcast.
  };

  void Connect() {
    Host& host = hosts_[connected_];
    host.socket = net::ForkClosedFd(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const int fd = host.socket.get();
    const int on = 1;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
    setsockopt(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &on, sizeof(on));
    // Each host has a loopback address of its own.
    const sockaddr_in source{AF_INET, 0, {htonl((127U << 24) + (1U << 16) + host.index)}};
    const sockaddr_in root{AF_INET, htons(port_), {htonl(INADDR_LOOPBACK)}};
    Require(fd >= 0, "socket");
    Require(bind(fd, reinterpret_cast<const sockaddr*>(&source), sizeof(source)) == 0, "bind");
    Require(connect(fd, reinterpret_cast<const sockaddr*>(&root), sizeof(root)) == 0, "connect");
    Write(fd, proto::Preamble());
    poller_.Set(fd, connected_++, EPOLLIN);
  }

  // False once the benchmark is over.
  bool Poll() {
    for (const epoll_event& event : poller_.Wait(1)) {
      if (event.data.u64 == kControl) return false;
      Host& host = hosts_[event.data.u64];
      const absl::string_view bytes = poller_.Read(host.socket.get());
      if (host.welcomed) {
        OnBroadcast(host, bytes);
        continue;
      }
      host.Feed(bytes, [&](size_t number, absl::string_view payload) {
        return OnFrame(host, number, payload);
      });
      if (host.welcomed) OnBroadcast(host, std::exchange(host.unread, {}));
    }
    // Each host beats once a period, and they are spread over it.
    const auto due = static_cast<uint64_t>(
        (net::Clock::now() - result_.first_connect - timeouts::kHeartbeatPeriod) *
            std::ssize(hosts_) / timeouts::kHeartbeatPeriod +
        std::ssize(hosts_));
    for (beats_ = std::max(beats_, due - std::min<uint64_t>(due, hosts_.size())); beats_ < due;
         ++beats_) {
      const Host& host = hosts_[beats_ % hosts_.size()];
      if (host.welcomed && beats_ >= hosts_.size()) Write(host.socket.get(), heartbeat_);
    }
    return true;
  }

  bool OnFrame(Host& host, size_t number, absl::string_view payload) {
    const v1::Frame frame = Parse(payload);
    if (number == 0) {
      v1::Frame reply;
      *reply.mutable_proof() = credentials_.Prove(frame.challenge());
      host.expected_mac = credentials_.AcceptanceMac(frame.challenge(), reply.proof());
      Write(host.socket.get(), OnWire(reply, 0));
    } else if (number == 1) {
      if (frame.accepted().mac() != host.expected_mac)
        throw std::runtime_error("the root's proof is wrong");
      Write(host.socket.get(), host.hellos);
    } else if (number == 1 + host.ranks) {
      host.welcomed = true;
      ++welcomed_;
    }
    return !host.welcomed;
  }

  // Every host gets the same bytes. Those of the host that is furthest on are decoded, and the
  // others' are compared with them.
  void OnBroadcast(Host& host, absl::string_view bytes) {
    if (host.finished) return;
    const size_t known = std::min(bytes.size(), broadcast_.size() - host.position);
    if (bytes.substr(0, known) != absl::string_view(broadcast_).substr(host.position, known)) {
      result_.wrong_tables += std::exchange(host.wrong, true) ? 0 : 1;
    }
    for (absl::string_view fresh = bytes.substr(known); !fresh.empty() && !whole_;) {
      const absl::string_view part = fresh.substr(0, decoder_.wanted());
      fresh.remove_prefix(part.size());
      Decode(part);
    }
    host.position = std::min(host.position + bytes.size(), broadcast_.size());
    host.finished = !cluster_.missing.empty() || (whole_ && host.position == broadcast_.size());
    finished_ += host.finished ? 1 : 0;
  }

  void Decode(absl::string_view bytes) {
    broadcast_.append(bytes.data(), bytes.size());
    decoder_.Feed(bytes);
    v1::Frame frame;
    uint32_t stream = 0;
    if (!decoder_.Next(stream, frame).value_or(false)) return;
    if (frame.has_verdict())
      throw std::runtime_error(frame.verdict().report().findings(0).detail());
    table_ += frame.table_chunk().data();
    whole_ = frame.has_table_chunk() && table_.size() == frame.table_chunk().total();
  }

  void CheckTable() {
    auto table = proto::DecodeTable(table_);
    if (table.ok()) table->rendezvous_id = 0;
    if (!table.ok() || *table != cluster_.Table()) result_.wrong_tables = hosts_.size();
    result_.table_bytes = table_.size();
  }

  static void SayReady(const Host& host) {
    v1::Frame frame;
    frame.mutable_ready();
    std::string bytes;
    for (uint32_t stream = 1; stream <= host.ranks; ++stream) bytes += OnWire(frame, stream);
    Write(host.socket.get(), bytes);
  }

  static std::string Heartbeat() {
    v1::Frame frame;
    frame.mutable_heartbeat();
    return OnWire(frame, 0);
  }

  const Cluster& cluster_;
  const net::Credentials credentials_;
  const int control_;
  const std::string heartbeat_ = Heartbeat();
  uint16_t port_ = 0;
  Poller poller_;
  std::vector<Host> hosts_;
  size_t connected_ = 0;
  size_t welcomed_ = 0;
  size_t finished_ = 0;
  uint64_t beats_ = 0;
  std::string broadcast_;
  proto::Decoder decoder_;
  std::string table_;
  bool whole_ = false;
  LoadResult result_;
};

class Floor {
 public:
  explicit Floor(const Cluster& cluster) : cluster_(cluster), credentials_(cluster.secret) {
    v1::Frame frame;
    frame.mutable_welcome()->set_attempt(1);
    frame.mutable_welcome()->set_remaining_ms(600'000);
    welcome_ = OnWire(frame, 1);
    frame.mutable_table_chunk()->set_data(proto::EncodeTable(cluster.Table()));
    frame.mutable_table_chunk()->set_total(frame.table_chunk().data().size());
    table_ = OnWire(frame, proto::kAllStreams);
  }

  void Run(int listener, int stop) {
    constexpr uint64_t kListener = kControl - 1;
    poller_.Set(listener, kListener, EPOLLIN);
    poller_.Set(stop, kControl, EPOLLIN);
    Write(stop, "!");
    for (;;) {
      for (const epoll_event& event : poller_.Wait(-1)) {
        if (event.data.u64 == kControl) return;
        if (event.data.u64 == kListener) {
          Accept(listener);
          continue;
        }
        if ((event.events & EPOLLOUT) != 0) SendTable(event.data.u64, /*polled=*/true);
        if ((event.events & EPOLLIN) != 0) Read(clients_[event.data.u64]);
      }
    }
  }

 private:
  struct Client : End {
    v1::Challenge challenge;
    size_t sent = 0;
  };

  void Accept(int listener) {
    while (net::ForkClosedFd socket{accept4(listener, nullptr, nullptr, SOCK_CLOEXEC)}) {
      Client& client = clients_.emplace_back();
      client.socket = std::move(socket);
      v1::Frame frame;
      client.challenge = *frame.mutable_challenge() = credentials_.Challenge(false);
      Write(client.socket.get(), std::string(proto::Preamble()) + OnWire(frame, 0));
      poller_.Set(client.socket.get(), clients_.size() - 1, EPOLLIN);
    }
  }

  void Read(Client& client) {
    std::string reply;
    const size_t before = hellos_;
    client.Feed(poller_.Read(client.socket.get()), [&](size_t number, absl::string_view payload) {
      if (number == 0) {
        const v1::Proof proof = Parse(payload).proof();
        if (!credentials_.Verify(client.challenge, proof).ok())
          throw std::runtime_error("a wrong proof");
        v1::Frame frame;
        frame.mutable_accepted()->set_mac(credentials_.AcceptanceMac(client.challenge, proof));
        reply = OnWire(frame, 0);
      } else if (payload.size() > 2) {  // Not a heartbeat.
        reply += welcome_;
        ++hellos_;
      }
      return true;
    });
    if (!reply.empty()) Write(client.socket.get(), reply);
    if (hellos_ == before || hellos_ < cluster_.ranks) return;
    for (size_t id = 0; id < clients_.size(); ++id) SendTable(id, /*polled=*/false);
  }

  void SendTable(size_t id, bool polled) {
    Client& client = clients_[id];
    const ssize_t wrote = send(client.socket.get(), table_.data() + client.sent,
                               table_.size() - client.sent, MSG_DONTWAIT | MSG_NOSIGNAL);
    Require(wrote >= 0 || errno == EAGAIN, "send");
    client.sent += std::max<ssize_t>(wrote, 0);
    const bool more = client.sent < table_.size();
    if (more != polled)
      poller_.Set(client.socket.get(), id, more ? EPOLLIN | EPOLLOUT : EPOLLIN, EPOLL_CTL_MOD);
  }

  const Cluster& cluster_;
  const net::Credentials credentials_;
  std::string welcome_;
  std::string table_;
  Poller poller_;
  std::vector<Client> clients_;
  size_t hellos_ = 0;
};

}  // namespace

void RunLoad(const Cluster& cluster, size_t first, size_t stride, int control) {
  Load(cluster, first, stride, control).Run();
}

void RunFloor(const Cluster& cluster, int listener, int stop) {
  Floor(cluster).Run(listener, stop);
}

}  // namespace muster::cli::bootstrap
