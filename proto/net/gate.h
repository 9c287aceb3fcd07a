// The listening side of the handshake: lets in those who speak Muster, and drops strangers.
#pragma once

#include <sys/types.h>

#include <functional>
#include <list>
#include <map>
#include <memory>
#include <string>

#include "proto/net/connection.h"
#include "proto/net/credentials.h"

namespace muster::net {

// Who is at the other end.
struct Caller {
  // The key that it proved; empty if it claimed no secret. A false proof is not let in.
  std::string key;
  Endpoint source;
  // On a Unix socket only.
  std::optional<uid_t> uid;
  pid_t pid = 0;
};

class Gate {
 public:
  static constexpr std::chrono::seconds kHandshakeTimeout{10};
  // Past this, the source's oldest handshake is dropped.
  static constexpr size_t kMaxPendingPerSource = 1024;

  struct Options {
    Credentials credentials;  // None on a daemon, which takes signatures.
    bool daemon = false;
    // Gets the connection with the first frame after the handshake, and calls Handle on it.
    std::function<void(std::unique_ptr<Connection>, const Caller&, uint32_t stream, v1::Frame&)>
        on_caller;
    // Optional. Descriptors have run out; the gate tries again after a pause.
    Callback on_exhausted;
  };

  Gate(Loop& loop, Options options);
  Gate(const Gate&) = delete;
  Gate& operator=(const Gate&) = delete;
  ~Gate();

  // TCP or Unix.
  void AddListener(ForkClosedFd listener);

  // Connections dropped before they had said anything of use.
  uint64_t strangers() const { return strangers_; }

 private:
  struct Listener;
  struct Pending;
  using Queue = std::list<Pending>;

  void Accept(Listener& listener);
  void Greet(ForkClosedFd socket, const Endpoint& source);
  void OnFrame(Queue::iterator pending, uint32_t stream, v1::Frame& frame);
  void Drop(Queue::iterator pending);
  void Forget(Queue::iterator pending);
  void DropOlderThan(Clock::duration age);
  void Sweep();

  Loop& loop_;
  Options options_;
  std::list<Listener> listeners_;
  std::map<std::string, Queue> pending_;  // By source, oldest first.
  Timer sweep_;
  bool sweeping_ = false;
  uint64_t strangers_ = 0;
};

}  // namespace muster::net
