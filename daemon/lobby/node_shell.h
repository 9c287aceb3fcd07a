// The shell around a Node: its port, its connections and its timer, all on one loop.
#pragma once

#include <list>

#include "daemon/lobby/wiring.h"
#include "proto/net/gate.h"
#include "proto/net/one_shot_query.h"

namespace muster::lobby {

class NodeShell {
 public:
  struct Options {
    Node::Config config;
    net::Credentials credentials;
    std::function<void(config::LogLevel, const std::string& line)> log;
    std::function<void(const v1::Report&)> keep_report;
    // After each turn of the node, in which its view may have changed.
    std::function<void(const View&)> on_view;
  };

  NodeShell(net::Loop& loop, Options options, net::ForkClosedFd listener);

  // A Unix socket that answers this user's queries.
  void AddDesk(net::ForkClosedFd desk) { gate_.AddListener(std::move(desk)); }
  // For any use of the node, which gets a turn afterwards.
  Node& node();

 private:
  // A query, for as long as it is being passed on or answered.
  struct Visit {
    std::unique_ptr<net::Connection> connection;
    std::optional<net::OneShotQuery> forward;
    std::optional<net::Timer> expiry;
  };

  void OnCaller(std::unique_ptr<net::Connection> connection, const net::Caller& caller,
                uint32_t stream, v1::Frame& first);
  void OnQuery(Visit& visit, const net::Caller& caller, const v1::Frame& frame);
  bool HasEndpoint(const std::string& root) const;
  void TakeTurn();

  net::Loop& loop_;
  const Options options_;
  Effects effects_;
  Node node_;
  Wiring wiring_;
  net::Gate gate_;
  net::Timer turn_;
  bool turn_is_due_ = false;
  std::list<Visit> visits_;
};

}  // namespace muster::lobby
