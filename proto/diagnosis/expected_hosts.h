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
  void OnJoined(uint32_t rank, const std::string& host);

  // Empty if the rank's host is not known.
  std::string HostOf(uint32_t rank) const;
  // Why the list was dropped; empty if it was not.
  const std::string& contradiction() const { return contradiction_; }

 private:
  std::map<uint64_t, std::string> runs_;  // By one past the run's last rank.
  std::set<std::string> short_names_;
  bool has_matched_ = false;
  std::string mismatch_;  // Of a rank whose host the list does not have.
  std::string contradiction_;
};

}  // namespace muster::diagnosis
