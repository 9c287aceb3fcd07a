// Answers queries from all that a daemon knows: the jobs whose roots it hosts, those that it only
// witnesses, the stored reports, and its peers.
#pragma once

#include <sys/types.h>

#include <functional>
#include <list>
#include <optional>
#include <string>
#include <vector>

#include "daemon/agent/live_reports.h"
#include "daemon/agent/report_archive.h"
#include "daemon/agent/witness.h"
#include "daemon/root/server.h"

namespace muster::agent {

using Reply = root::Server::Reply;

struct Access {
  root::Asker asker;
  bool forward = false;  // The daemon may ask its peers what it does not know itself.
};

// The daemons of other nodes, from admin.peers. They treat this daemon as an administrator.
class Peers {
 public:
  struct Response {
    std::string peer;
    std::optional<v1::Answer> answer;
  };
  using Done = std::function<void(std::vector<Response>)>;

  virtual ~Peers() = default;
  // Asks `peer`, or every peer if that is empty. Calls `done` once, on the loop, within two
  // seconds.
  virtual void Ask(const std::string& peer, const v1::Query& query, Done done) = 0;
};

class Queries {
 public:
  Queries(root::Server& server, const Witness& witness, const LiveReports& live,
          const ReportArchive& store, Peers& peers)
      : server_(server), witness_(witness), live_(live), store_(store), peers_(peers) {}

  // Calls `reply` exactly once, possibly after Ask has returned.
  void Ask(const v1::Query& query, const Access& access, Reply reply);

 private:
  void AskHere(const v1::Query& query, const Access& access, Reply reply);
  // One record for each run that may match the query, as far as the asker may see it. Sets `denied`
  // if there are others.
  [[nodiscard]] std::list<v1::Record> Runs(const v1::Query& query, const Access& access,
                                           const v1::Answer& hosted, bool& denied) const;
  [[nodiscard]] v1::Answer FindReport(const v1::Query& query, const Access& access,
                                      v1::Answer hosted) const;
  void WriteAsOwner(v1::Query query, uid_t uid, v1::Answer denial, Reply reply);
  void ForwardRead(v1::Query query, const Access& access, v1::Answer own, Reply reply);
  void ForwardWrite(const v1::Query& query, v1::Answer own, Reply reply);

  root::Server& server_;
  const Witness& witness_;
  const LiveReports& live_;
  const ReportArchive& store_;
  Peers& peers_;
};

}  // namespace muster::agent
