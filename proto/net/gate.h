// The listening side of the handshake: lets in those who speak Muster, and drops strangers.
#pragma once

#include <sys/types.h>

#include <functional>
#include <list>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "proto/net/connection.h"
#include "proto/net/credentials.h"

namespace muster::net {

// Who is at the other end of an accepted connection.
struct Caller {
  // The key from Credentials::Verify. Empty if the caller claimed no secret: the Gate lets such a
  // caller in, and its owner decides what that caller may do.
  std::string key;
  Endpoint source;
  // `uid` and `pid` are known only on a Unix socket.
  std::optional<uid_t> uid;
  pid_t pid = 0;
  // Those of the gate's credentials whose secret it proved; otherwise none.
  Credentials credentials;
};

class Gate {
 public:
  static constexpr std::chrono::seconds kHandshakeTimeout{10};
  // When one address or user has this many handshakes under way, its oldest is dropped.
  static constexpr size_t kMaxPendingPerSource = 1024;

  struct Options {
    Credentials credentials;  // Empty on a daemon, which holds no secret and takes signatures.
    bool daemon = false;
    // Receives each connection with its first frame after the handshake. Must call its Handle.
    std::function<void(std::unique_ptr<Connection>, const Caller&, uint32_t stream, v1::Frame&)>
        on_caller;
    // A caller that would take one of the process's last `spare_descriptors` is told that the
    // process is out of them, and may call again.
    uint64_t spare_descriptors = 0;
    // Optional. Called then, and when accept fails for lack of descriptors, which the gate tries
    // again shortly.
    Callback on_exhausted;
  };

  Gate(Loop& loop, Options options);
  Gate(const Gate&) = delete;
  Gate& operator=(const Gate&) = delete;
  ~Gate();

  // Takes a listening TCP or Unix socket.
  void AddListener(ForkClosedFd listener);
  // Replaces Options::credentials by any number of secrets. A caller may prove any one of them.
  void SetKeyring(std::vector<Credentials> keyring);

  // How many connections were dropped before they reached on_caller.
  uint64_t strangers() const { return strangers_; }

 private:
  struct Listener;
  struct Pending;
  using Queue = std::list<Pending>;

  void Accept(Listener& listener);
  void TurnAway(ForkClosedFd socket);
  void Greet(ForkClosedFd socket, const Endpoint& source);
  void OnFrame(Queue::iterator pending, uint32_t stream, v1::Frame& frame);
  void Drop(Queue::iterator pending);
  void Forget(Queue::iterator pending);
  void DropOlderThan(Clock::duration age);
  void Sweep();

  Loop& loop_;
  Options options_;
  std::vector<Credentials> keyring_;  // Never empty: without a secret, it has empty credentials.
  std::list<Listener> listeners_;
  std::map<std::string, Queue> pending_;  // By source, oldest first.
  Timer sweep_;
  bool sweeping_ = false;
  uint64_t strangers_ = 0;
};

}  // namespace muster::net
