// The job's processes on this host. The Host takes them in at the door, reads their journals, and
// does for them what a root asks.
#pragma once

#include <functional>
#include <list>
#include <optional>

#include "daemon/observer/stack_taker.h"
#include "daemon/observer/watched_process.h"

namespace muster::observer {

class Host {
 public:
  using Send = std::function<void(const v1::ObserverFrame&)>;

  struct Options {
    net::ForkClosedFd door;
    uint64_t observer;  // As in a Join.
    std::function<void(const v1::Arrival&)> on_arrival;
    Send broadcast;  // To every root that the Host reports to.
  };

  Host(net::Loop& loop, Options options);

  // Call it every kTick, with the time for which the observer has run since the last call.
  void Tick(Duration elapsed);
  // Takes a poll, a notice or the order to kill. `reply` may be called later.
  void OnFrame(const v1::ObserverFrame& frame, const Send& reply);
  // What a root must hear first: the Join, and the snapshots of ranks that have ended.
  void Introduce(const Send& send) const;
  void Print(absl::string_view text) const;

  // For how long no process has been here; 0 while one is.
  Duration empty_for() const { return empty_for_; }
  // Some rank has formed its first group.
  bool formed() const;
  // Takes in whoever waits at the door. If nobody does, closes the door for good and returns true.
  bool CloseIfEmpty();

 private:
  void Accept();
  void ReadAll(Duration elapsed);
  void Welcome(const WatchedProcess& process);
  std::vector<const LocalRank*> Ranks() const;
  v1::ObserverFrame Join() const;
  void TakeStacks(const v1::Poll& poll, const Send& reply);

  net::Loop& loop_;
  Options options_;
  std::list<WatchedProcess> processes_;
  std::optional<StackTaker> stack_taker_;
  Duration empty_for_{};
  Duration since_heartbeat_{};
};

}  // namespace muster::observer
