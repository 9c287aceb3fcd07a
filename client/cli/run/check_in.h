// Tells the node's daemon of the processes that `muster run` starts, before they can themselves.
#pragma once

#include <future>
#include <map>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "client/cli/run/ending_log.h"
#include "config/settings.h"
#include "proto/net/dial.h"

namespace muster::cli {

// Keeps one child checked in, whenever there is a daemon. The settings outlive it.
class CheckIn {
 public:
  CheckIn(net::Loop& loop, const config::Settings& settings, const v1::Program& program, int rank,
          pid_t child);

  // Leaves word of the child's end, and calls back within 300 ms. `failure` is the
  // EndingLog's.
  void Finish(const Ending& ending, const std::optional<v1::Ending>& failure, net::Callback done);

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
  CheckIns(const config::Settings& settings, v1::Program program);
  CheckIns(const CheckIns&) = delete;
  CheckIns& operator=(const CheckIns&) = delete;
  // Waits for the daemon to be told of the ends so far.
  ~CheckIns();

  void Started(int rank, pid_t child);
  void Ended(int rank, const Ending& ending, const std::optional<v1::Ending>& failure);

 private:
  const config::Settings& settings_;
  const v1::Program program_;
  std::unique_ptr<net::Loop> loop_;
  std::map<int, CheckIn> ranks_;
  std::vector<std::future<void>> told_;
  std::thread thread_;
};

}  // namespace muster::cli
