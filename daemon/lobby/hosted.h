// The lobbies that a daemon keeps. Each lasts for as long as it has a node.
#pragma once

#include <map>

#include "daemon/lobby/wiring.h"
#include "daemon/root/core/asker.h"
#include "proto/net/gate.h"

namespace muster::lobby {

class HostedLobbies {
 public:
  struct Options {
    std::string host;
    std::string address;  // As reports name the daemon.
    size_t max_jobs = 0;
    std::function<void(config::LogLevel, const std::string& line)> log;
    std::function<void(const std::string& key, const v1::Report&)> keep_report;
  };

  HostedLobbies(net::Loop& loop, Options options);

  // `first` is a lobby frame.
  void Serve(std::unique_ptr<net::Connection> connection, const net::Caller& caller,
             const v1::Frame& first);
  // The lobbies' reports, or the outcome of an abort. Empty if the query is for no lobby here.
  std::optional<v1::Answer> Ask(const v1::Query& query, const root::Asker& asker);

 private:
  using Name = std::pair<std::string, std::string>;  // The key that the nodes prove, and the job.
  struct Entry {
    Effects effects;
    std::optional<Lobby> lobby;
    NodeId id = 0;
  };

  void OnFrame(ConnectionId connection, const Frame& frame);
  // Null after turning the caller away.
  Entry* Route(ConnectionId connection, const Frame& first);
  void OnClosed(ConnectionId connection);
  void AskForTurn();
  void TakeTurn();

  net::Loop& loop_;
  const Options options_;
  Wiring wiring_;
  std::map<Name, Entry> lobbies_;
  std::map<ConnectionId, Name> names_;
  net::Timer turn_;
  bool turn_is_due_ = false;
};

// For a query that names no job: all jobs for JOBS, and otherwise the newest that is live.
v1::Answer Merge(v1::Query::Kind kind, v1::Answer lobbies, const v1::Answer& others);

}  // namespace muster::lobby
