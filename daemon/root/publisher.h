// Makes an embedded root's jobs known: to `muster` on this host through a desk, to the user's
// folder, and to this host's musterd. None of that can fail or delay a job.
#pragma once

#include "daemon/root/server.h"
#include "proto/archive/daemon_feed.h"
#include "proto/archive/user_folder.h"

namespace muster::root {

class Publisher {
 public:
  Publisher(net::Loop& loop, const std::vector<std::string>& daemon_sockets,
            const net::Credentials& credentials);

  // If that fails, `muster` still finds the root by its address.
  void OpenDesk(Server& server) const;
  void Publish(const v1::Bulletin& bulletin);
  // The root's process may end now, in good order. It will then not see the other ranks leave, so
  // the folder gets the jobs that run as finished, until a later bulletin says otherwise.
  void TakeLeave(Server& server);
  void Withdraw() { folder_.Withdraw(); }

  const archive::FolderWriter& folder() const { return folder_; }
  bool has_failure() const { return has_failure_; }

 private:
  Publisher(net::Loop& loop, const std::vector<std::string>& daemon_sockets,
            const net::Credentials& credentials, const config::Variables& environment);

  const std::string desk_;
  archive::FolderWriter folder_;
  archive::DaemonFeed daemon_;
  bool has_failure_ = false;
};

}  // namespace muster::root
