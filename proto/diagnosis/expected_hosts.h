// Where a job's ranks are expected, for as long as the ranks that join bear that out.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "config/hosts.h"

namespace muster::diagnosis {

class ExpectedHosts {
 public:
  ExpectedHosts() = default;
  explicit ExpectedHosts(const std::vector<config::HostRun>& runs);

  // Drops the list if this rank, together with earlier ones, shows that the list is wrong.
  // `address` is the rank's own, as text, or empty. `misplaced` says that the rank has found that
  // out itself.
  void OnJoined(uint32_t rank, const std::string& host, const std::string& address, bool misplaced);

  // Empty if the rank's host is not known.
  std::string HostOf(uint32_t rank) const;
  // Why the list was dropped; empty if it was not.
  const std::string& contradiction() const { return contradiction_; }

 private:
  std::map<uint64_t, std::string> runs_;  // By one past the run's last rank.
  std::set<std::string> short_names_;
  // How the entries of one kind have compared with the joined ranks.
  struct Record {
    bool has_matched = false;
    std::string mismatch;  // Of a rank whose host the list does not have.
  };
  Record names_;
  Record addresses_;
  // The list's short name for each host on which a rank has joined, and the reverse.
  std::map<std::string, std::string> listed_as_;
  std::map<std::string, std::string> stands_for_;
  std::string contradiction_;
};

}  // namespace muster::diagnosis
