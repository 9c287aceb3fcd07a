#include "proto/diagnosis/expected_hosts.h"

#include "absl/strings/str_cat.h"
#include "config/address.h"

namespace muster::diagnosis {

ExpectedHosts::ExpectedHosts(const std::vector<config::HostRun>& runs) {
  uint64_t end = 0;
  for (const config::HostRun& run : runs) {
    runs_.emplace(end += run.ranks, run.host);
    short_names_.insert(config::ShortName(run.host));
  }
}

void ExpectedHosts::OnJoined(uint32_t rank, const std::string& host) {
  const std::string expected = HostOf(rank);
  if (expected.empty()) return;
  const std::string name = config::ShortName(host);
  if (name == config::ShortName(expected)) {
    has_matched_ = true;
  } else if (!config::IsIpAddress(expected)) {
    mismatch_ =
        absl::StrCat("the list expects rank ", rank, " on ", expected, ", but it runs on ", host);
  }
  // A list may call every host by another name than the host does itself. But once it has one
  // host's own name, a name that differs means another host.
  if (mismatch_.empty() || !(has_matched_ || short_names_.contains(name))) return;
  contradiction_ = mismatch_;
  runs_.clear();
}

std::string ExpectedHosts::HostOf(uint32_t rank) const {
  const auto run = runs_.upper_bound(rank);
  return run == runs_.end() ? "" : run->second;
}

}  // namespace muster::diagnosis
