#include "proto/diagnosis/partition.h"

#include <string>

namespace muster::diagnosis {

std::set<uint32_t> BeyondAPartition(const Roster& roster, const Ranks& heard, const Ranks& lost) {
  std::set<std::string> heard_hosts;
  for (const uint32_t rank : heard) heard_hosts.insert(roster.HostOf(rank));
  std::set<std::string> hosts;
  std::set<uint32_t> ranks;
  for (const uint32_t rank : lost) {
    const std::string host = roster.HostOf(rank);
    if (heard_hosts.contains(host)) continue;
    hosts.insert(host);
    ranks.insert(rank);
  }
  if (hosts.size() < 2 || ranks.size() < heard.size()) return {};
  return ranks;
}

}  // namespace muster::diagnosis
