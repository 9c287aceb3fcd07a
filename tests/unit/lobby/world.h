// Real nodes, and perhaps a daemon's lobby, on a simulated network and clock.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <queue>
#include <random>

#include "daemon/lobby/core/node.h"

namespace muster::lobby::simulation {

inline constexpr uint32_t kEndpointPort = 1;

struct Process {
  int host = 0;
  uint32_t port = 0;
  NodeId id = 0;
  bool alive = true;
  bool frozen = false;
  Effects effects;
  std::optional<Node> node;
  std::optional<Lobby> lobby;  // A daemon's.

  Instant frozen_at;
  Instant::duration asleep{};
  Instant wake = kNever;
  ConnectionId next_accepted = kFirstAccepted;
  std::map<ConnectionId, size_t> wires;
  std::deque<std::function<void()>> backlog;  // What has come while it was frozen.
};

class World {
 public:
  World(uint64_t seed, v1::Policy policy);

  // Host 0 has the endpoint, whose port the process takes if it is free.
  Process& StartNode(int host);
  Process& StartDaemon();
  void Kill(Process& process);
  void Freeze(Process& process);
  void Thaw(Process& process);
  // Hosts whose bits in `sides` differ cannot reach each other. What they send waits, as in TCP.
  void Partition(uint32_t sides);
  void ResetConnections(Process& process);

  // Runs `step` in the process, unless that is dead; after a thaw, if it is frozen.
  void In(Process& process, const std::function<void()>& step);
  void After(Duration delay, std::function<void()> step);
  void Run(Duration time);

  uint32_t Below(uint32_t end) { return random_() % end; }
  Moment MomentOf(const Process& process) const;
  Instant now() const { return now_; }
  std::deque<Process>& processes() { return processes_; }

  // After each turn of a process, and for each frame that it sends.
  std::function<void(Process&)> on_turn = [](Process&) {};
  std::function<void(const Process&, const Frame&)> on_send = [](const Process&, const Frame&) {};

 private:
  // One connection. End 0 has dialed it.
  struct Wire {
    std::array<Process*, 2> ends{};
    std::array<ConnectionId, 2> ids{};
    std::array<bool, 2> open{};
    std::array<Instant, 2> latest{};  // Of the arrivals at each end, which keep their order.
    std::array<std::deque<std::shared_ptr<const Frame>>, 2> in_flight;  // Null for a close.
  };
  struct Event {
    Instant when;
    uint64_t number;
    std::function<void()> step;

    bool operator<(const Event& other) const {
      return std::pair(when, number) > std::pair(other.when, other.number);
    }
  };

  void At(Instant when, std::function<void()> step);
  Instant::duration Latency();
  bool Reaches(int a, int b) const { return (sides_ >> a & 1) == (sides_ >> b & 1); }
  Process* Listener(int host, uint32_t port);
  void Turn(Process& process);
  void Dial(Process& process, const Effects::Dial& dial);
  void Connect(size_t index, int host, uint32_t port, Instant deadline);
  void Transmit(size_t index, int to, std::shared_ptr<const Frame> frame);
  void Deliver(size_t index, int to);
  void Receive(size_t index, int to, const Frame* frame);
  void Close(Process& process, ConnectionId connection);

  std::mt19937_64 random_;
  const v1::Policy policy_;
  Instant now_ = Instant(std::chrono::hours(1));
  uint64_t events_made_ = 0;
  std::priority_queue<Event> events_;
  std::deque<Process> processes_;
  std::deque<Wire> wires_;
  uint32_t sides_ = 0;
};

std::string NameOf(int host);

}  // namespace muster::lobby::simulation
