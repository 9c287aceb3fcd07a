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

void ExpectedHosts::OnJoined(uint32_t rank, const std::string& host, const std::string& address,
                             bool misplaced) {
  const std::string expected = HostOf(rank);
  if (expected.empty()) {
    if (!misplaced || !contradiction_.empty()) return;
    contradiction_ = absl::StrCat("the list has ", host, " for other ranks than rank ", rank);
    runs_.clear();
    return;
  }
  const std::string listed = config::ShortName(expected);
  const std::string name = config::ShortName(host);
  const auto describe = [&] {
    return absl::StrCat("the list expects rank ", rank, " on ", expected, ", but it runs on ",
                        host);
  };
  const bool by_address = listed != name && config::IsIpAddress(expected);
  const std::string& actual = by_address ? address : name;
  Record& record = by_address ? addresses_ : names_;
  if (actual == listed) {
    record.has_matched = true;
  } else if (!by_address || !(address.empty() || config::IsLoopbackHost(address))) {
    record.mismatch = describe();
    misplaced |= short_names_.contains(actual);
  }
  // A list may call every host by another name than the host does itself, or give its address on
  // another network. But each host has one entry, and each entry is one host.
  if (!config::IsLoopbackHost(listed)) {  // A host has many loopback addresses.
    misplaced |= listed_as_.try_emplace(name, listed).first->second != listed;
  }
  misplaced |= stands_for_.try_emplace(listed, name).first->second != name;
  // And once the list has one host's own name or address, one that differs means another host.
  if (!misplaced && (!record.has_matched || record.mismatch.empty())) return;
  contradiction_ = misplaced ? describe() : record.mismatch;
  runs_.clear();
}

std::string ExpectedHosts::HostOf(uint32_t rank) const {
  const auto run = runs_.upper_bound(rank);
  return run == runs_.end() ? "" : run->second;
}

}  // namespace muster::diagnosis
