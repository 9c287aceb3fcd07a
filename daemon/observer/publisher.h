// Passes the reports on an observed job to the user's folder, and to this host's musterd.
#pragma once

#include <optional>

#include "proto/archive/daemon_feed.h"
#include "proto/archive/user_folder.h"
#include "proto/observer.pb.h"

namespace muster::observer {

class Publisher {
 public:
  Publisher(net::Loop& loop, const v1::Arrival& arrival, const std::string& desk);

  // For this observer's own report. One on a job that has ended is in the folder on return.
  absl::Status Publish(const v1::Bulletin& bulletin);
  // For the report of the root observer on another host.
  void Relay(const v1::Report& report);
  // The ranks of this host have finished, which may be long before the others do.
  void OnFinishedHere() { finished_here_ = true; }
  // The observer is a deputy no longer.
  void Withdraw() { folder_.Withdraw(); }
  // Call it before the observer ends.
  void Close();

 private:
  archive::FolderWriter folder_;
  archive::DaemonFeed daemon_;
  v1::Bulletin relayed_;
  bool finished_here_ = false;
};

}  // namespace muster::observer
