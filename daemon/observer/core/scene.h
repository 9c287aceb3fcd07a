// What the root observer knows of a job's ranks and groups. Every diagnosis starts from it.
#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "proto/diagnosis/roster.h"
#include "proto/observer.pb.h"

namespace muster::observer {

using diagnosis::Findings;
using diagnosis::Ranks;

struct RankView {
  enum class Sight : uint8_t {
    kMissing,  // No observer has named the rank.
    kUnknown,  // The rank has stepped aside, or its observer has gone or has not answered.
    kSilent,   // The rank's observer is still connected, and has sent no heartbeat for long.
    kSeen,     // `snapshot` is fresh, or is the rank's last.
  };

  bool seen() const { return sight == Sight::kSeen; }
  bool ended() const { return snapshot.has_ending(); }
  bool gone() const { return snapshot.process_state() == 'X'; }
  bool stopped() const {
    return !ended() && (snapshot.process_state() == 'T' || snapshot.process_state() == 't');
  }
  // The open call that the rank has needed for the longest; null if it needs none.
  const v1::ObservedCall* LongestWait() const;
  // "running", "waiting", "stopped", "silent", "exited", "left", "missing" or "unobserved".
  const char* StateName() const;

  Sight sight = Sight::kMissing;
  v1::RankSnapshot snapshot;
  Instant ended_at = kNever;
};

struct GroupView {
  struct Seat {
    uint32_t rank;
    uint32_t position;
    uint64_t entered;
    uint64_t digest;
  };

  // The rank at that position; -1 if no member that has opened the group has it.
  int32_t RankAt(int32_t position) const;

  uint32_t size = 0;
  bool blind = false;
  std::vector<Seat> seats;  // Of the members that have opened the group, by position.
};

class Scene {
 public:
  explicit Scene(uint32_t world_size) : ranks_(world_size) {}

  diagnosis::Roster& roster() { return roster_; }
  const diagnosis::Roster& roster() const { return roster_; }
  std::vector<RankView>& ranks() { return ranks_; }
  const std::vector<RankView>& ranks() const { return ranks_; }

  // Makes `groups` anew from the ranks' snapshots.
  void IndexGroups();
  const std::unordered_map<uint64_t, GroupView>& groups() const { return groups_; }

  // A group's list of ranks is large, so the root has it only once it has asked a member.
  void SetListedMembers(uint64_t group, proto::RankSet members);
  bool HasListedMembers(uint64_t group) const { return listed_.contains(group); }
  // The listed members, if there is a list; else those that have opened the group.
  proto::RankSet MembersOf(uint64_t group) const;

  // The call's peer or root, as a rank of the job; or -1.
  int32_t PeerOf(const v1::ObservedCall& call) const;
  std::string Describe(const v1::ObservedCall& call) const;
  // "group tp (ranks 0-3)".
  std::string DescribeGroup(uint64_t group, absl::string_view name) const;

  template <typename Predicate>
  Ranks RanksWhere(const Predicate& predicate) const {
    Ranks found;
    for (uint32_t rank = 0; rank < ranks_.size(); ++rank) {
      if (predicate(ranks_[rank])) found.push_back(rank);
    }
    return found;
  }

 private:
  diagnosis::Roster roster_;
  std::vector<RankView> ranks_;
  std::unordered_map<uint64_t, GroupView> groups_;
  std::unordered_map<uint64_t, proto::RankSet> listed_;
};

// "rank 3" or "ranks 3,6-7".
inline std::string Phrase(const Ranks& ranks) { return proto::RankSet::Of(ranks).Phrase(); }

}  // namespace muster::observer
