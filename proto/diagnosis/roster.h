// What a root knows of a job's ranks: the evidence that every diagnosis starts from.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "config/hosts.h"
#include "proto/diagnosis/expected_hosts.h"
#include "proto/report/finding.h"
#include "proto/report/rank_set.h"
#include "proto/wire.pb.h"
#include "proto/wire/clock.h"

namespace muster::diagnosis {

using Ranks = std::vector<uint32_t>;
using Findings = std::vector<v1::Finding>;

// A process that claimed a rank.
struct Member {
  enum class Presence : uint8_t { kHere, kLeft, kExited };

  uint32_t rank = 0;
  uint32_t world_size = 0;
  uint64_t incarnation = 0;
  uint64_t memory_domain = 0;
  std::string host;
  std::string address;
  uint32_t pid = 0;
  uint32_t dial = 0;  // Hello::dial of its latest hello.
  uint16_t port = 0;
  uint32_t daemon_port = 0;  // The latest that the rank has told of; 0 for none.
  Presence presence = Presence::kHere;
  const v1::Profile* profile = nullptr;  // Owned by the roster.
  Instant arrived;
};

class Roster {
 public:
  Roster() = default;
  Roster(const Roster&) = delete;
  Roster& operator=(const Roster&) = delete;

  // A second claim to a rank becomes a rival.
  void Add(const v1::Hello& hello, Instant now);
  // The member or rival that this hello came from before, or null.
  const Member* Recognise(const v1::Hello& hello) const;
  void SetPresence(uint32_t rank, Member::Presence presence) {
    members_.at(rank).presence = presence;
  }
  void SetDial(uint32_t rank, uint32_t dial) { members_.at(rank).dial = dial; }
  void SetDaemonPort(uint32_t rank, uint32_t port) { members_.at(rank).daemon_port = port; }
  void Expect(const std::vector<config::HostRun>& runs);

  const std::map<uint32_t, Member>& members() const { return members_; }
  const std::multimap<uint32_t, Member>& rivals() const { return rivals_; }
  const ExpectedHosts& expected() const { return expected_; }
  const Member* Find(uint32_t rank) const;
  // The size that most claims declare.
  uint32_t world_size() const;
  // Two claims differ in what must agree, or are to one rank.
  bool conflicted() const { return conflicted_; }
  // The init is a shrink, whose ranks have other numbers than the launcher gave them.
  bool renumbered() const;
  proto::RankSet Joined() const;
  Ranks Missing() const { return Joined().Complement(world_size()).ToVector(); }

  // The host on which the rank has joined, or else the one on which it is expected, or else "".
  std::string HostOf(uint32_t rank) const;
  // The hosts of these ranks, each once, in the order of the ranks.
  std::vector<std::string> HostsOf(const Ranks& ranks) const;

  // A finding about these ranks, with their hosts.
  v1::Finding Blame(proto::Cause cause, const Ranks& ranks, absl::string_view confidence,
                    absl::string_view detail, absl::string_view advice = "") const;
  // Lists as waiting, with their hosts, those candidates that none of the report's findings blames.
  void ListWaiting(const proto::RankSet& candidates, v1::Report& report) const;

 private:
  std::map<uint32_t, Member> members_;
  std::multimap<uint32_t, Member> rivals_;
  std::map<std::string, v1::Profile> profiles_;  // By encoding; most ranks share one.
  v1::Profile noted_;  // Every variable that some rank has noted, with the first rank's value.
  std::map<uint32_t, size_t> declared_sizes_;
  ExpectedHosts expected_;
  bool conflicted_ = false;
};

// Ranks grouped by some value of theirs that should have been the same.
class Vote {
 public:
  void Add(const std::string& value, uint32_t rank) { groups_[value].push_back(rank); }
  void Add(const std::string& value, const std::set<uint32_t>& ranks) {
    Ranks& group = groups_[value];
    group.insert(group.end(), ranks.begin(), ranks.end());
  }
  bool split() const { return groups_.size() > 1; }
  size_t voters() const;
  size_t largest() const;

  // Blames those outside the largest group, or everyone, as unknown, in a tie. Shows each group.
  v1::Finding Blame(const Roster& roster, proto::Cause cause, absl::string_view subject,
                    absl::string_view advice = "") const;

 private:
  std::map<std::string, Ranks> groups_;
};

}  // namespace muster::diagnosis
