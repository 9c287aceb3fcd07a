#include "proto/diagnosis/roster.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "proto/diagnosis/renumbering.h"
#include "proto/diagnosis/variables.h"
#include "proto/net/ip.h"
#include "proto/report/finding.h"
#include "proto/report/text.h"

namespace muster::diagnosis {
namespace {

bool Agree(const v1::Profile& a, const v1::Profile& b) {
  return a.protocol() == b.protocol() &&
         std::ranges::equal(a.agreed(), b.agreed(), [](const auto& x, const auto& y) {
           return x.name() == y.name() && x.value() == y.value();
         });
}

void MergeNoted(const v1::Profile& profile, v1::Profile& all) {
  constexpr int kMaxNoted = 64;  // More than a release has, since a peer chooses the names.
  for (const v1::Setting& setting : profile.noted()) {
    if (all.noted_size() < kMaxNoted && Noted(all, setting.name()).empty())
      *all.add_noted() = setting;
  }
}

void Compare(const Member& member, ExpectedHosts& expected) {
  expected.OnJoined(member.rank, member.host,
                    member.address.empty() ? "" : net::IpText(member.address),
                    !Noted(*member.profile, config::kMisplaced).empty());
}

}  // namespace

void Roster::Add(const v1::Hello& hello, Instant now) {
  const auto [profile, is_new] =
      profiles_.try_emplace(hello.profile().SerializeAsString(), hello.profile());
  if (is_new) MergeNoted(hello.profile(), noted_);
  Member member{.rank = hello.rank(),
                .world_size = hello.world_size(),
                .incarnation = hello.incarnation(),
                .memory_domain = hello.memory_domain(),
                .host = proto::Printable(hello.host()),
                .address = hello.address(),
                .pid = hello.pid(),
                .port = static_cast<uint16_t>(hello.port()),
                .daemon_port = hello.profile().daemon_port(),
                .profile = &profile->second,
                .arrived = now};
  ++declared_sizes_[member.world_size];
  if (!members_.empty() && !Agree(*members_.begin()->second.profile, *member.profile)) {
    conflicted_ = true;
  }
  if (Find(hello.rank()) != nullptr) {
    rivals_.emplace(hello.rank(), std::move(member));
  } else {
    Compare(member, expected_);
    members_.emplace_hint(members_.end(), hello.rank(), std::move(member));
  }
  conflicted_ |= !rivals_.empty() || declared_sizes_.size() > 1;
}

const Member* Roster::Recognise(const v1::Hello& hello) const {
  const Member* member = Find(hello.rank());
  if (member != nullptr && member->incarnation == hello.incarnation()) return member;
  for (auto [rival, end] = rivals_.equal_range(hello.rank()); rival != end; ++rival) {
    if (rival->second.incarnation == hello.incarnation()) return &rival->second;
  }
  return nullptr;
}

void Roster::Expect(const std::vector<config::HostRun>& runs) {
  expected_ = ExpectedHosts(runs);
  for (const auto& [rank, member] : members_) Compare(member, expected_);
}

const Member* Roster::Find(uint32_t rank) const {
  // Ranks mostly arrive in order, and then need no search.
  if (members_.empty() || rank > members_.rbegin()->first) return nullptr;
  const auto member = members_.find(rank);
  return member == members_.end() ? nullptr : &member->second;
}

uint32_t Roster::world_size() const {
  if (declared_sizes_.empty()) return 0;
  return std::ranges::max_element(declared_sizes_, {}, [](const auto& s) { return s.second; })
      ->first;
}

proto::RankSet Roster::Joined() const {
  Ranks ranks;
  ranks.reserve(members_.size());
  for (const auto& [rank, member] : members_) ranks.push_back(rank);
  return proto::RankSet::Of(std::move(ranks));
}

std::string Roster::HostOf(uint32_t rank) const {
  if (const Member* member = Find(rank)) return member->host;
  return expected_.HostOf(rank);
}

std::vector<std::string> Roster::HostsOf(const Ranks& ranks) const {
  std::vector<std::string> hosts;
  std::set<std::string> seen{""};
  auto next = members_.begin();
  for (const uint32_t rank : ranks) {
    // A run of consecutive ranks takes one search.
    if (next == members_.end() || next->first != rank) next = members_.find(rank);
    std::string host = next == members_.end() ? HostOf(rank) : (next++)->second.host;
    if (!hosts.empty() && hosts.back() == host) continue;
    if (seen.insert(host).second) hosts.push_back(std::move(host));
  }
  return hosts;
}

void Roster::ListWaiting(const proto::RankSet& candidates, v1::Report& report) const {
  Ranks waiting = candidates.ToVector();
  for (const v1::Finding& finding : report.findings()) {
    const proto::RankSet suspects = proto::SuspectsOf(finding);
    std::erase_if(waiting, [&](uint32_t rank) { return suspects.contains(rank); });
  }
  report.set_waiting(proto::RankSet::Of(waiting).ToString());
  for (std::string& host : HostsOf(waiting)) report.add_waiting_hosts(std::move(host));
}

v1::Finding Roster::Blame(proto::Cause cause, const Ranks& ranks, absl::string_view confidence,
                          absl::string_view detail, absl::string_view advice) const {
  const auto set = proto::RankSet::Of(ranks);
  v1::Finding finding = proto::MakeFinding(cause, set, confidence, detail, advice);
  for (std::string& host : HostsOf(set.ToVector())) finding.add_hosts(std::move(host));
  if (members_.empty()) return finding;
  NameVariablesInUse(noted_, finding);
  AddLaunchRanks(*members_.begin()->second.profile, finding);
  return finding;
}

bool Roster::renumbered() const {
  return !members_.empty() && !Noted(*members_.begin()->second.profile, kLaunchRanks).empty();
}

size_t Vote::voters() const {
  size_t count = 0;
  for (const auto& [value, ranks] : groups_) count += ranks.size();
  return count;
}

size_t Vote::largest() const {
  size_t most = 0;
  for (const auto& [value, ranks] : groups_) most = std::max(most, ranks.size());
  return most;
}

v1::Finding Vote::Blame(const Roster& roster, proto::Cause cause, absl::string_view subject,
                        absl::string_view advice) const {
  constexpr size_t kGroupsShown = 4;
  std::vector<const std::pair<const std::string, Ranks>*> groups;
  groups.reserve(groups_.size());
  for (const auto& group : groups_) groups.push_back(&group);
  std::ranges::stable_sort(groups, std::greater(),
                           [](auto* group) { return group->second.size(); });
  const bool tie = groups[0]->second.size() == groups[1]->second.size();

  Ranks suspects;
  std::vector<std::string> shown;
  for (const auto* group : groups) {
    const auto& [value, ranks] = *group;
    if (tie || group != groups[0]) suspects.insert(suspects.end(), ranks.begin(), ranks.end());
    if (shown.size() < kGroupsShown) {
      shown.push_back(
          absl::StrCat(proto::Printable(value), " on ", proto::RankSet::Of(ranks).Phrase()));
    }
  }
  if (groups.size() > shown.size()) {
    shown.push_back(absl::StrCat(groups.size() - shown.size(), " more"));
  }
  return roster.Blame(cause, suspects,
                      tie ? proto::confidence::kUnknown : proto::confidence::kObserved,
                      absl::StrCat(subject, " ", absl::StrJoin(shown, "; "),
                                   tie ? "; no group is the majority" : ""),
                      advice);
}

}  // namespace muster::diagnosis
