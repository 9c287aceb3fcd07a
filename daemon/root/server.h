// Serves the rendezvous of any number of jobs on a loop: the shell around root::Root.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "config/settings.h"
#include "daemon/root/core/asker.h"
#include "daemon/root/core/launch.h"
#include "proto/net/gate.h"

namespace muster::root {

using LogFn = std::function<void(config::LogLevel, const std::string& line)>;

class Server {
 public:
  using Reply = std::function<void(v1::Answer)>;

  struct Options {
    std::string address;           // As reports name this root.
    net::Credentials credentials;  // An embedded root's; none on a daemon.
    bool daemon = false;
    std::string job;  // If set, the only job that may join.
    size_t max_jobs = 4096;
    LogFn log;
    // The rest are optional.
    // A job's report has changed, or is due again. A later call for it replaces the earlier one.
    std::function<void(const std::string& key, const v1::Bulletin&, bool ends_job)> on_bulletin;
    // Takes the queries that come over the network, in place of Ask.
    std::function<void(const v1::Query&, const Asker&, Reply)> on_query;
    // Takes the connections whose first frame is for the lobby of an elastic job.
    std::function<void(std::unique_ptr<net::Connection>, const net::Caller&, const v1::Frame&)>
        on_lobby;
    // Descriptors have run out. Returns whether it has closed some.
    std::function<bool()> free_descriptors;
    // No rank is connected any more, and no latecomer is waited for.
    net::Callback on_idle;
  };

  struct Stats {
    size_t joining = 0;
    size_t running = 0;
    size_t connections = 0;
    uint64_t strangers = 0;
  };

  Server(net::Loop& loop, Options options);
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  ~Server();

  // A Unix socket is a desk: it serves only this process's user, as an administrator.
  void AddListener(net::ForkClosedFd listener);

  // Lets a further job join, beside Options::job.
  void AlsoServe(const std::string& job);

  // Replies once, at once or within a second. WITNESS is not the root's to answer. A job is
  // forgotten some minutes after it has ended.
  void Ask(const v1::Query& query, const Asker& asker, Reply reply);
  // A rank's process has ended. `key` is the job's: what net::Caller has on a daemon, and on an
  // embedded root net::kSharedKey or, with no secret, empty.
  void TellExit(const std::string& key, const v1::Exit& exit);
  void TellLaunch(const Launch& launch);

  bool idle() const;
  // For some seconds after a rank has died in a join, if others have not come to hear of it.
  bool owes_verdict() const;
  Stats stats() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace muster::root
