// Tells the node's daemon of the processes that `muster run` starts, before they can themselves.
#pragma once

#include <future>
#include <map>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "client/cli/run/process.h"
#include "config/settings.h"
#include "proto/net/dial.h"

namespace muster::cli {

v1::Identity IdentityOf(const config::Settings& settings);

// Keeps one child checked in, whenever there is a daemon. The settings outlive it.
class CheckIn {
 public:
  CheckIn(net::Loop& loop, const config::Settings& settings, int rank, pid_t child);

  // Leaves word of the child's end, and calls back within 300 ms.
  void Finish(const Ending& ending, net::Callback done);

 private:
  void Dial(size_t index);
  void OnConnected(std::unique_ptr<net::Connection> connection);
  void RetryLater();

  net::Loop& loop_;
  const config::Settings& settings_;
  v1::Frame frame_;
  net::Timer timer_;
  std::optional<net::Dial> dial_;
  std::unique_ptr<net::Connection> connection_;
  bool dialing_ = false;
  net::Callback done_;  // Set by Finish.
};

// The same for all the ranks of a local job, on a thread of its own. Idle where the node has no
// daemon at its start.
class CheckIns {
 public:
  explicit CheckIns(const config::Settings& settings);
  CheckIns(const CheckIns&) = delete;
  CheckIns& operator=(const CheckIns&) = delete;
  // Waits for the daemon to be told of the ends so far.
  ~CheckIns();

  void Started(int rank, pid_t child);
  void Ended(int rank, const Ending& ending);

 private:
  const config::Settings& settings_;
  std::unique_ptr<net::Loop> loop_;
  std::map<int, CheckIn> ranks_;
  std::vector<std::future<void>> told_;
  std::thread thread_;
};

}  // namespace muster::cli
