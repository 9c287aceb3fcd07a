// A root on a thread of this process.
#pragma once

#include <memory>
#include <optional>

#include "daemon/root/server.h"

namespace muster::root {

// A hold on such a root. The root stops once it is neither held nor has a rank connected; after a
// join that timed out it stays a minute more, to tell latecomers.
class EmbeddedRoot {
 public:
  struct Options {
    std::string host;             // As others know this host.
    std::string ip;               // To bind; empty for every address.
    std::vector<uint16_t> ports;  // The first that is free is taken; empty for any.
    net::Credentials credentials;
    std::string job;  // If set, the only job that may join.
    LogFn log;        // Called from the root's thread.
    // Where this process still has a root with the same `ip` and `credentials` on one of the ports,
    // hold that one, and let it serve `job` too. Any other root there is stopped, unless it is
    // held.
    bool reuse = false;
    size_t ranks = 0;  // How many may connect, if that is known.
    // As in config::Settings. If this is unset, the root's jobs are published nowhere.
    std::optional<std::vector<std::string>> daemon_sockets;
  };

  // AlreadyExists when the ports are taken, ResourceExhausted when descriptors have run out.
  // With `open`, the root serves that listening socket and takes no port of its own.
  static absl::StatusOr<EmbeddedRoot> Start(Options options, net::ForkClosedFd open = {});

  EmbeddedRoot(EmbeddedRoot&&) = default;
  EmbeddedRoot& operator=(EmbeddedRoot other) noexcept {
    std::swap(state_, other.state_);
    return *this;
  }
  ~EmbeddedRoot();

  uint16_t port() const;
  void TellExit(const v1::Exit& exit) const;
  void TellLaunch(const Launch& launch) const;

  // Leaves the root to itself: it stays until it has served one rendezvous, or until Release.
  void Detach() &&;
  // Stops the root although ranks are connected. If it is `superseded`, its account of a job that
  // still runs is taken out of the user's folder.
  void Dismiss(bool superseded) &&;
  // Whether this process runs a root with these credentials on that port.
  static bool Holds(const net::Credentials& credentials, uint16_t port);
  // Whether some process on this host runs a root that was started for `host`, on that port.
  static bool RunsOnThisHost(const std::string& host, uint16_t port);
  // Ends the wait, and the logging, of a detached root, if this process still has it.
  static void Release(const net::Credentials& credentials);
  // For the end of the process: sends what is queued, and stops every root. Bounded in time.
  static void StopAll();

 private:
  struct State;
  explicit EmbeddedRoot(std::shared_ptr<State> state) : state_(std::move(state)) {}
  std::shared_ptr<State> state_;
};

}  // namespace muster::root
