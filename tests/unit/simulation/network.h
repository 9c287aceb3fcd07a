// Simulated time, processes and connections. Everything that happens follows from one seed.
#pragma once

#include <functional>
#include <list>
#include <map>
#include <queue>
#include <random>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/net/target.h"
#include "proto/wire/clock.h"
#include "proto/wire/framing.h"

namespace muster::simulation {

using Action = std::function<void()>;

class Network;
class Node;

// One end of a connection. Frames arrive in order, each after a random delay.
class Socket {
 public:
  explicit Socket(Node& owner) : owner_(&owner) {}

  void Send(proto::Payload payload, uint32_t stream = 0);
  void Send(const v1::Frame& frame, uint32_t stream = 0) { Send(proto::Encode(frame), stream); }
  // This end hears nothing more. The other end is told, after the frames that are on their way.
  void Close();
  // The network breaks the connection, and the frames that are on their way are lost.
  void Reset();
  // As when a descriptor is passed to another process.
  void GiveTo(Node& owner);
  bool open() const { return open_; }

  std::function<void(uint32_t stream, v1::Frame&)> on_frame;
  std::function<void(bool orderly)> on_close;

 private:
  friend class Network;
  friend class Node;

  void Deliver(Action arrival);
  void End(bool orderly);

  Node* owner_;
  Socket* peer_ = nullptr;
  bool open_ = true;
  bool reset_ = false;
  Instant busy_until_;
};

// A process. While it is frozen, what it would do piles up; once it is dead, nothing is done.
class Node {
 public:
  Node(Network& network, std::string name) : network_(network), name_(std::move(name)) {}

  // As net::Loop::now, this stands still while the process is frozen.
  Instant now() const;
  // These two go by the process's time.
  void At(Instant when, Action action);
  void After(Duration delay, Action action) { At(now() + delay, std::move(action)); }
  // Freezes may overlap. The process runs again when each has had its Thaw.
  void Freeze();
  void Thaw();
  // As net::Resumption.
  void OnResumed(std::function<void(Duration asleep)> listener) {
    resumptions_.push_back(std::move(listener));
  }
  // Closes the process's sockets and ports, as its kernel would.
  void Kill();
  // Prints a line of the story, if the network is verbose.
  void Say(const std::function<std::string()>& line) const;

  Network& network() const { return network_; }
  bool frozen() const { return freezes_ > 0; }
  bool dead() const { return dead_; }

 private:
  friend class Network;
  friend class Socket;

  // `when` is a time of the network.
  void Post(Instant when, Action action);

  Network& network_;
  const std::string name_;
  int freezes_ = 0;
  Instant frozen_at_;
  Duration asleep_{0};
  std::vector<std::function<void(Duration)>> resumptions_;
  bool dead_ = false;
  std::vector<Action> piled_up_;
  std::vector<Socket*> sockets_;
};

// Calls a state machine when its next_wake has come.
class Alarm {
 public:
  Alarm(Node& node, Action wake) : node_(node), wake_(std::move(wake)) {}
  void Set(Instant when);

 private:
  Node& node_;
  const Action wake_;
  Instant armed_ = kNever;
};

class Network {
 public:
  Network(uint64_t seed, bool verbose) : random_(seed), verbose_(verbose) {}

  uint32_t Below(size_t bound) { return random_() % bound; }
  bool OneIn(size_t count) { return Below(count) == 0; }
  Duration UpTo(Duration most) { return Duration(Below(most.count() + 1)); }
  uint64_t NewId() { return random_() | 1; }

  Instant now() const { return now_; }
  bool verbose() const { return verbose_; }
  Node& NewNode(std::string name) { return nodes_.emplace_back(*this, std::move(name)); }
  // Runs until `over`, or for `limit`. Returns false if the time stood still in an endless loop.
  bool Run(Duration limit, const std::function<bool()>& over);

  // False if the address is taken. `on_accept` must set the socket's handlers.
  bool Listen(Node& node, const std::string& address, std::function<void(Socket&)> on_accept);
  void StopListening(const std::string& address) { listeners_.erase(address); }
  // `done` gets a socket, whose handlers it must set, or else an error.
  void Dial(Node& node, const std::string& address, Duration timeout,
            std::function<void(Socket*, net::DialError)> done);

 private:
  friend class Node;
  friend class Socket;

  struct Listener {
    Node* node;
    std::function<void(Socket&)> on_accept;
  };
  struct Appointment {
    Node* node;
    Action action;
  };

  Duration Latency() { return UpTo(Duration(OneIn(40) ? 20 : 2)); }
  void Connect(Node& dialer, const Listener& listener,
               const std::function<void(Socket*, net::DialError)>& done);

  std::mt19937_64 random_;
  const bool verbose_;
  Instant now_ = Instant() + std::chrono::hours(1);
  std::multimap<Instant, Appointment> agenda_;
  std::list<Node> nodes_;
  std::list<Socket> sockets_;
  std::map<std::string, Listener> listeners_;
};

inline std::string AddressOf(const net::Target& target) {
  return target.port == 0 ? target.host : target.host + ":" + std::to_string(target.port);
}

}  // namespace muster::simulation
