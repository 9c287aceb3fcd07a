#include "tests/unit/collectives/cluster.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <chrono>
#include <condition_variable>
#include <thread>

#include "collectives/transport/factory.h"

namespace muster::collectives {

void PrintTo(const Medium& medium, std::ostream* out) {
  *out << NameOf(medium.kind) << (medium.provider.empty() ? "" : " ") << medium.provider;
}

EngineOptions OptionsFor(const Medium& medium, std::vector<int32_t> host_of) {
  return {.communicator = 0x1234'5678'9abc'def0,
          .host_of = std::move(host_of),
          .cores = static_cast<int>(std::thread::hardware_concurrency()),
          .within_host = medium.kind,
          .between_hosts = medium.kind == TransportKind::kShm ? TransportKind::kTcp : medium.kind,
          .provider = medium.provider,
          .address = "127.0.0.1",
          .fabric = FabricTraits(),
          .log = [](LogLevel, const std::string&) {}};
}

std::pair<Fd, Fd> ConnectedSockets(TransportKind kind) {
  if (kind == TransportKind::kShm) {
    std::array<int, 2> ends = {-1, -1};
    EXPECT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()), 0);
    return {Fd(ends[0]), Fd(ends[1])};
  }
  const Fd listener(socket(AF_INET, SOCK_STREAM, 0));
  Fd dialler(socket(AF_INET, SOCK_STREAM, 0));
  sockaddr_in loopback{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* address = reinterpret_cast<sockaddr*>(&loopback);
  socklen_t size = sizeof(loopback);
  if (!listener.valid() || !dialler.valid() || bind(listener.get(), address, size) != 0 ||
      listen(listener.get(), 1) != 0 || getsockname(listener.get(), address, &size) != 0 ||
      connect(dialler.get(), address, size) != 0) {
    ADD_FAILURE() << "no loopback connection: errno " << errno;
    return {};
  }
  fcntl(dialler.get(), F_SETFL, O_NONBLOCK);
  return {std::move(dialler), Fd(accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK))};
}

Cluster::Cluster(const EngineOptions& common, const std::function<void(EngineOptions&)>& adjust) {
  for (Rank rank = 0; rank < std::ssize(common.host_of); ++rank) {
    EngineOptions options = common;
    options.self = rank;
    options.place.host = std::to_string(rank);  // Gives the rank endpoints of its own.
    options.request_link = [this, rank](Rank peer, Lane lane, bool) { Connect(rank, peer, lane); };
    if (adjust) adjust(options);
    engines_.push_back(Engine::Create(std::move(options)).value());
  }
}

void Cluster::Connect(Rank a, Rank b, Lane lane) {
  const std::scoped_lock lock(mutex_);
  if (!connected_.emplace(std::min(a, b), std::max(a, b), lane).second) return;
  auto [here, there] = ConnectedSockets(engines_[a]->TransportTo(b));
  engines_[a]->Adopt(b, lane, here.Release());
  if (engines_[b] != nullptr) engines_[b]->Adopt(a, lane, there.Release());
}

void Cluster::Run(const std::function<void(Rank, Engine&)>& body) {
  std::mutex mutex;
  std::condition_variable changed;
  int running = size();
  std::vector<std::jthread> threads;
  threads.reserve(size());
  for (Rank rank = 0; rank < size(); ++rank) {
    threads.emplace_back([&, rank] {
      if (engines_[rank] != nullptr) body(rank, *engines_[rank]);
      const std::scoped_lock lock(mutex);
      --running;
      changed.notify_one();
    });
  }
  std::unique_lock lock(mutex);
  if (!changed.wait_for(lock, std::chrono::seconds(90), [&] { return running == 0; })) {
    ADD_FAILURE() << running << " ranks hang";
    InterruptAll();
  }
}

void Cluster::InterruptAll() {
  const std::scoped_lock lock(mutex_);
  for (const auto& engine : engines_) {
    if (engine != nullptr) engine->Interrupt();
  }
}

void Cluster::Destroy(Rank rank) {
  std::unique_lock lock(mutex_);
  const std::unique_ptr<Engine> engine = std::move(engines_[rank]);
  lock.unlock();
}

}  // namespace muster::collectives
