// Answers queries from all that a daemon knows: the jobs whose roots it hosts, those that it only
// witnesses, the stored reports, and its peers.
#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "daemon/agent/report_archive.h"
#include "daemon/agent/witness.h"
#include "daemon/root/server.h"

namespace muster::agent {

using Reply = root::Server::Reply;

struct Access {
  root::Asker asker;
  std::optional<uid_t> uid;  // Set if the asker is a local user.
  bool forward = false;      // The daemon may ask its peers what it does not know itself.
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
  Queries(root::Server& server, const Witness& witness, const ReportArchive& store, Peers& peers)
      : server_(server), witness_(witness), store_(store), peers_(peers) {}

  // Calls `reply` exactly once, possibly after Ask has returned.
  void Ask(const v1::Query& query, const Access& access, Reply reply);

 private:
  void AskHere(const v1::Query& query, const Access& access, Reply reply);
  [[nodiscard]] v1::Answer ListJobs(const v1::Query& query, const Access& access,
                                    const v1::Answer& hosted) const;
  [[nodiscard]] v1::Answer FindReport(const v1::Query& query, const Access& access,
                                      v1::Answer hosted) const;
  void WriteAsOwner(v1::Query query, uid_t uid, v1::Answer denial, Reply reply);
  void ForwardRead(const v1::Query& query, v1::Answer own, Reply reply);
  void ForwardWrite(const v1::Query& query, v1::Answer own, Reply reply);

  root::Server& server_;
  const Witness& witness_;
  const ReportArchive& store_;
  Peers& peers_;
};

}  // namespace muster::agent
