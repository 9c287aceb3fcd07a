// One node's daemon on a loop: hosts roots, takes check-ins on its Unix socket, watches the
// processes, and keeps the reports.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "daemon/agent/config.h"
#include "daemon/agent/keeper.h"
#include "daemon/agent/queries.h"
#include "daemon/agent/report_archive.h"
#include "daemon/agent/witness.h"
#include "daemon/lobby/hosted.h"
#include "daemon/relay/relay.h"
#include "daemon/root/server.h"
#include "proto/net/gate.h"

namespace muster::agent {

class Agent {
 public:
  struct Stats {
    root::Server::Stats root;
    uint64_t local_strangers = 0;
    size_t processes = 0;
    size_t stored_reports = 0;
    size_t stored_bytes = 0;
    uint64_t store_errors = 0;
    uint64_t jobs_failed = 0;
    uint64_t jobs_finished = 0;
  };

  // `port` is the daemon's TCP port. `store` and `peers` outlive the agent. `restarted` says that
  // an earlier daemon may have left jobs behind.
  Agent(net::Loop& loop, const Config& config, uint16_t port, ReportArchive& store, Peers& peers,
        bool restarted);
  Agent(const Agent&) = delete;
  Agent& operator=(const Agent&) = delete;
  ~Agent();

  // A TCP listener serves the hosted roots. A Unix one serves this node's processes.
  void AddListener(net::ForkClosedFd listener);
  void SetReportLimits(const ReportArchive::Limits& limits);

  void Ask(const v1::Query& query, const Access& access, Reply reply);
  [[nodiscard]] Stats stats() const;

 private:
  using Id = Witness::Id;
  struct LocalClient;

  std::string Address(const Config& config) const;
  lobby::HostedLobbies::Options LobbyOptions(const Config& config);
  root::Server::Options ServerOptions(const Config& config);
  void OnLocalCaller(std::unique_ptr<net::Connection> connection, const net::Caller& caller,
                     v1::Frame& first);
  void OnFrame(Id id, v1::Frame& frame);
  void OnQuery(Id id, const v1::Query& query);
  void OnCheckIn(Id id, v1::CheckIn check_in);
  void OnVerdict(Id id, v1::Report report);
  void OnBulletin(Id id, v1::Bulletin bulletin);
  void OnHostedBulletin(const std::string& key, const v1::Bulletin& bulletin, bool ends_job);
  void WatchProcess(Id id);
  bool DropCheckIns();
  void RefuseForShortage(Id id);
  void Refuse(Id id, const absl::Status& why);
  void Disconnect(Id id);
  void Settle(Id id);
  void TellRoot(const std::string& key, const v1::Exit& exit);
  void DropForgotten();
  void Tidy();

  net::Loop& loop_;
  const uint16_t port_;
  ReportArchive& store_;
  Keeper keeper_;
  Witness witness_;
  LiveReports live_reports_;
  lobby::HostedLobbies lobbies_;
  root::Server server_;
  Queries queries_;
  relay::Relay relay_;
  net::Gate gate_;
  std::map<Id, std::unique_ptr<LocalClient>> clients_;
  std::map<uid_t, size_t> connections_by_user_;
  Id next_id_ = 1;
  net::Timer tidy_;
  // Set while the ranks of an earlier daemon's jobs may be on their way back: the queries so far.
  std::optional<std::vector<net::Callback>> held_queries_;
  net::Timer release_queries_;
  uint64_t jobs_failed_ = 0;
  uint64_t jobs_finished_ = 0;
};

}  // namespace muster::agent
