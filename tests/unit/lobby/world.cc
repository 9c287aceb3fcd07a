#include "tests/unit/lobby/world.h"

#include "absl/strings/str_cat.h"

namespace muster::lobby::simulation {
namespace {

using namespace std::chrono_literals;
using Kind = net::DialError::Kind;

int HostOf(const std::string& name) { return std::stoi(name.substr(1)); }

}  // namespace

std::string NameOf(int host) { return absl::StrCat("n", host); }

World::World(uint64_t seed, v1::Policy policy) : random_(seed), policy_(std::move(policy)) {}

Moment World::MomentOf(const Process& process) const {
  return {now_ - process.asleep, now_,
          std::chrono::duration<double>(now_.time_since_epoch()).count()};
}

Process* World::Listener(int host, uint32_t port) {
  for (Process& process : processes_) {
    if (process.alive && process.host == host && process.port == port) return &process;
  }
  return nullptr;
}

Process& World::StartNode(int host) {
  const bool has_daemon = !processes_.empty() && !processes_[0].node;
  const bool founds = host == 0 && !has_daemon && Listener(0, kEndpointPort) == nullptr;
  Process& process = processes_.emplace_back();
  process.host = host;
  process.port = founds ? kEndpointPort : kEndpointPort + processes_.size();
  process.id = random_() << 8 | processes_.size();
  Node::Config config{.id = process.id, .policy = policy_, .host = NameOf(host), .founds = founds};
  config.own = Entrant{process.id, "", NameOf(host), process.port}.place();
  process.node.emplace(std::move(config), process.effects, MomentOf(process));
  Turn(process);
  return process;
}

Process& World::StartDaemon() {
  Process& process = processes_.emplace_back();
  process.port = kEndpointPort;
  process.id = random_() << 8 | processes_.size();
  process.lobby.emplace(Lobby::Config{.policy = policy_, .id = process.id, .host = "daemon"},
                        process.effects, MomentOf(process));
  Turn(process);
  return process;
}

void World::Kill(Process& process) {
  process.alive = false;
  while (!process.wires.empty()) Close(process, process.wires.begin()->first);
}

void World::Freeze(Process& process) {
  if (!std::exchange(process.frozen, true)) process.frozen_at = now_;
}

void World::Thaw(Process& process) {
  if (!std::exchange(process.frozen, false)) return;
  process.asleep += now_ - process.frozen_at;
  process.wake = kNever;
  // A timer may fire before what has piled up is read, or after.
  if (Below(2) == 0) In(process, [] {});
  for (const auto& step : std::exchange(process.backlog, {})) In(process, step);
  In(process, [] {});
}

void World::Partition(uint32_t sides) {
  sides_ = sides;
  for (size_t index = 0; index < wires_.size(); ++index) {
    for (const int to : {0, 1}) {
      for (size_t i = 0; i < wires_[index].in_flight[to].size(); ++i) {
        At(now_ + Below(200) * 1ms, [this, index, to] { Deliver(index, to); });
      }
    }
  }
}

void World::ResetConnections(Process& process) {
  for (const auto& [connection, index] : process.wires) {
    if (wires_[index].ends[1] == nullptr) continue;
    for (const int to : {0, 1}) {
      wires_[index].in_flight[to].clear();
      Transmit(index, to, nullptr);
    }
  }
}

void World::In(Process& process, const std::function<void()>& step) {
  if (!process.alive) return;
  if (process.frozen) {
    process.backlog.push_back(step);
    return;
  }
  step();
  if (process.alive) Turn(process);
}

void World::At(Instant when, std::function<void()> step) {
  events_.push({when, ++events_made_, std::move(step)});
}

void World::After(Duration delay, std::function<void()> step) { At(now_ + delay, std::move(step)); }

void World::Run(Duration time) {
  const Instant end = now_ + time;
  while (!events_.empty() && events_.top().when <= end) {
    const Event event = events_.top();
    events_.pop();
    now_ = std::max(now_, event.when);
    event.step();
  }
  now_ = end;
}

Instant::duration World::Latency() { return 50us + Below(Below(16) == 0 ? 20'000 : 1000) * 1us; }

void World::Turn(Process& process) {
  const Moment now = MomentOf(process);
  process.node ? process.node->Advance(now) : process.lobby->Advance(now);
  const Effects effects = std::exchange(process.effects, {});
  for (const Effects::Dial& dial : effects.dials) Dial(process, dial);
  for (const auto& [to, frame] : effects.sends) {
    on_send(process, *frame);
    const auto found = process.wires.find(to);
    if (found != process.wires.end()) Transmit(found->second, to < kFirstAccepted ? 1 : 0, frame);
  }
  for (const ConnectionId connection : effects.closes) Close(process, connection);
  const Instant wake = process.node ? process.node->next_wake() : process.lobby->next_wake();
  if (wake < process.wake) {
    process.wake = wake;
    At(wake + process.asleep, [this, &process, wake] {
      if (process.frozen || process.wake != wake) return;
      process.wake = kNever;
      In(process, [] {});
    });
  }
  on_turn(process);
}

void World::Dial(Process& process, const Effects::Dial& dial) {
  const size_t index = wires_.size();
  wires_.push_back({.ends = {&process}, .ids = {dial.connection}, .open = {true}});
  process.wires[dial.connection] = index;
  const int host = HostOf(dial.place.host());
  At(now_ + Latency(), [this, index, host, port = dial.place.port(),
                        deadline = now_ + kDialTimeout] { Connect(index, host, port, deadline); });
}

void World::Connect(size_t index, int host, uint32_t port, Instant deadline) {
  Wire& wire = wires_[index];
  if (!wire.open[0]) return;
  Process& dialer = *wire.ends[0];
  Process* listener = Listener(host, port);
  const bool answers = Reaches(dialer.host, host) && (listener == nullptr || !listener->frozen);
  if (!answers && now_ < deadline) {
    At(std::min(deadline, now_ + 500ms), [=, this] { Connect(index, host, port, deadline); });
    return;
  }
  Dialed dialed{.source_ip = NameOf(dialer.host), .reached_ip = NameOf(host)};
  if (answers && listener != nullptr) {
    wire.ends[1] = listener;
    wire.ids[1] = listener->next_accepted++;
    wire.open[1] = true;
    listener->wires[wire.ids[1]] = index;
  } else {
    dialed.error = {answers ? Kind::kRefused : Kind::kNoReply, "simulated"};
  }
  In(dialer, [this, &dialer, &wire, dialed] {
    if (!wire.open[0]) return;
    if (dialed.error) Close(dialer, wire.ids[0]);
    dialer.node->OnDialed(wire.ids[0], dialed, MomentOf(dialer));
  });
}

void World::Transmit(size_t index, int to, std::shared_ptr<const Frame> frame) {
  Wire& wire = wires_[index];
  if (!wire.open[to]) return;
  wire.in_flight[to].push_back(std::move(frame));
  wire.latest[to] = std::max(wire.latest[to], now_ + Latency());
  At(wire.latest[to], [this, index, to] { Deliver(index, to); });
}

void World::Deliver(size_t index, int to) {
  Wire& wire = wires_[index];
  if (wire.in_flight[to].empty() || !Reaches(wire.ends[0]->host, wire.ends[1]->host)) return;
  const std::shared_ptr<const Frame> frame = std::move(wire.in_flight[to].front());
  wire.in_flight[to].pop_front();
  In(*wire.ends[to], [this, index, to, frame] { Receive(index, to, frame.get()); });
}

void World::Receive(size_t index, int to, const Frame* frame) {
  Wire& wire = wires_[index];
  if (!wire.open[to]) return;
  Process& process = *wire.ends[to];
  const ConnectionId connection = wire.ids[to];
  const Moment now = MomentOf(process);
  if (frame == nullptr) Close(process, connection);
  if (process.node && frame == nullptr) {
    process.node->OnClosed(connection, now);
  } else if (process.node) {
    Frame copy = *frame;
    process.node->OnFrame(connection, copy, now);
  } else if (process.lobby->open()) {
    frame == nullptr ? process.lobby->OnClosed(connection, now)
                     : process.lobby->OnFrame(connection, *frame, now);
  } else if (frame != nullptr) {
    Frame absent;
    absent.mutable_absent();
    process.effects.Post(connection, absent);
  }
}

void World::Close(Process& process, ConnectionId connection) {
  const auto entry = process.wires.extract(connection);
  if (!entry) return;
  const int own = connection < kFirstAccepted ? 0 : 1;
  wires_[entry.mapped()].open[own] = false;
  Transmit(entry.mapped(), 1 - own, nullptr);
}

}  // namespace muster::lobby::simulation
