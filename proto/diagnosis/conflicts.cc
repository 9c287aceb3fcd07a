#include <algorithm>
#include <functional>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "proto/diagnosis/joining.h"
#include "proto/net/ip.h"
#include "proto/report/finding.h"
#include "proto/report/text.h"

namespace muster::diagnosis {
namespace {

using proto::Cause;

Vote Poll(const Roster& roster, const std::function<std::string(const Member&)>& value) {
  Vote vote;
  for (const auto& [rank, member] : roster.members()) vote.Add(value(member), rank);
  for (const auto& [rank, rival] : roster.rivals()) vote.Add(value(rival), rank);
  return vote;
}

std::string Agreed(const Member& member, absl::string_view name) {
  for (const v1::Setting& setting : member.profile->agreed()) {
    if (setting.name() == name) return setting.value();
  }
  return "unset";
}

v1::Finding Duplicates(const Roster& roster) {
  constexpr size_t kRanksShown = 4;
  constexpr size_t kClaimsShown = 4;
  std::map<uint32_t, std::vector<const Member*>> claims;
  for (const auto& [rank, rival] : roster.rivals()) {
    if (claims[rank].empty()) claims[rank].push_back(roster.Find(rank));
    claims[rank].push_back(&rival);
  }
  Ranks ranks;
  std::set<std::string> hosts;
  std::vector<std::string> shown;
  for (const auto& [rank, claimants] : claims) {
    ranks.push_back(rank);
    std::vector<std::string> names;
    for (const Member* claimant : claimants) {
      hosts.insert(claimant->host);
      if (names.size() < kClaimsShown) {
        names.push_back(absl::StrCat(claimant->host, " pid ", claimant->pid));
      }
    }
    if (shown.size() < kRanksShown) {
      shown.push_back(
          absl::StrCat("rank ", rank, " is claimed by ", absl::StrJoin(names, " and ")));
    }
  }
  v1::Finding finding =
      proto::MakeFinding(Cause::kDuplicateRank, proto::RankSet::Of(ranks),
                         proto::confidence::kObserved, absl::StrJoin(shown, "; "));
  for (const std::string& host : hosts) finding.add_hosts(host);
  return finding;
}

void FindDisagreements(const Roster& roster, Findings& findings) {
  const Vote protocols =
      Poll(roster, [](const Member& m) { return absl::StrCat(m.profile->protocol()); });
  if (protocols.split()) {
    v1::Finding& finding =
        findings.emplace_back(protocols.Blame(roster, Cause::kVersionMismatch, "the protocol is"));
    std::set<std::string> releases;
    for (const auto& [rank, member] : roster.members()) releases.insert(member.profile->version());
    proto::AddEvidence(finding, "releases", absl::StrJoin(releases, ", "));
    return;
  }
  const Vote sizes = Poll(roster, [](const Member& m) { return absl::StrCat(m.world_size); });
  if (sizes.split()) {
    findings.push_back(sizes.Blame(roster, Cause::kSizeMismatch, "the world size is"));
  }
  if (!roster.rivals().empty()) findings.push_back(Duplicates(roster));

  std::set<std::string> names;
  for (const auto& [rank, member] : roster.members()) {
    for (const v1::Setting& setting : member.profile->agreed()) names.insert(setting.name());
  }
  for (const std::string& name : names) {
    const Vote values = Poll(roster, [&](const Member& m) { return Agreed(m, name); });
    if (!values.split()) continue;
    const std::string shown = proto::Printable(name);
    findings.push_back(values.Blame(roster, Cause::kSettingMismatch, shown + " is",
                                    absl::StrCat("set ", shown, " alike on every rank")));
  }
}

// What keeps ranks that agree from reaching each other.
void FindUnreachable(const Roster& roster, Findings& findings) {
  const Member& first = roster.members().begin()->second;
  const bool one_host = std::ranges::all_of(roster.members(), [&](const auto& entry) {
    return entry.second.memory_domain == first.memory_domain;
  });
  if (one_host) return;

  Vote families;
  Ranks without_efa;
  for (const auto& [rank, member] : roster.members()) {
    if (!net::IsLoopback(member.address)) {
      families.Add(member.address.size() == 4 ? "IPv4" : "IPv6", rank);
    }
    if (!member.profile->efa()) without_efa.push_back(rank);
  }
  if (families.split()) {
    findings.push_back(families.Blame(
        roster, Cause::kSettingMismatch, "the address family is",
        "give every rank the same MUSTER_SOCKET_FAMILY, one in which all hosts have an address"));
  }
  const std::string transport = Agreed(first, "MUSTER_TRANSPORT");
  if (transport == "shm") {
    const Vote hosts = Poll(roster, [](const Member& m) {
      return absl::StrCat(m.host, " (memory ", absl::Hex(m.memory_domain >> 48), ")");
    });
    findings.push_back(hosts.Blame(roster, Cause::kTransportUnavailable,
                                   "MUSTER_TRANSPORT=shm needs one host, but there are",
                                   "set MUSTER_TRANSPORT=auto"));
  } else if (transport != "tcp" && !without_efa.empty() &&
             without_efa.size() < roster.members().size()) {
    findings.push_back(roster.Blame(
        Cause::kTransportUnavailable, without_efa, proto::confidence::kObserved,
        "they have no EFA device, and the other ranks do",
        "run `muster doctor` there, exclude those hosts, or set MUSTER_TRANSPORT=tcp everywhere"));
  }
}

}  // namespace

Findings FindConflicts(const Roster& roster) {
  Findings findings;
  if (roster.conflicted()) {
    FindDisagreements(roster, findings);
  } else if (!roster.members().empty()) {
    FindUnreachable(roster, findings);
  }
  return findings;
}

}  // namespace muster::diagnosis
