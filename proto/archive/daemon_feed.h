// Keeps this host's musterd told of the runs that a process reports on. The daemon takes the end of
// the connection for the end of those that are still live.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "proto/net/dial.h"

namespace muster::archive {

class DaemonFeed {
 public:
  // `sockets` are tried in order, and again later: a daemon may start or restart during a job.
  DaemonFeed(net::Loop& loop, std::vector<std::string> sockets, net::Credentials credentials);

  void Send(const v1::Bulletin& bulletin);

 private:
  void Dial(size_t index);
  void OnConnected(std::unique_ptr<net::Connection> connection);
  void RetryLater();
  void SendUntold();

  struct Entry {
    v1::Frame frame;
    bool told = false;
  };

  net::Loop& loop_;
  const std::vector<std::string> sockets_;
  const net::Credentials credentials_;
  std::map<std::string, Entry> runs_;  // Those that are live, or whose end is yet to be told.
  net::Timer timer_;
  std::optional<net::Dial> dial_;
  std::unique_ptr<net::Connection> connection_;
};

}  // namespace muster::archive
