// What a lobby knows of the nodes of its lineup: which are attached, silent or dead, and whether
// enough are there for the lobby to go on.
#pragma once

#include "daemon/lobby/core/guests.h"
#include "daemon/lobby/core/times.h"

namespace muster::lobby {

// What a node knows when it takes the lobby over.
struct Inheritance {
  NodeId lost = 0;  // The lobby before.
  bool lost_is_dead = false;
  Instant lost_heard;
  Instant lease;  // A real time, until which no round can have formed without this node.
};

class Members {
 public:
  // A node that died long after it was last heard may have voted elsewhere in between.
  enum class Death : uint8_t { kUnproven, kUnwitnessed, kWitnessed };

  struct Member {
    Entrant who;
    const Guest* guest = nullptr;
    Instant heard;  // These two count only without a guest.
    Instant lease;
    Instant probe_at;
    Duration probe_pause = kReviewPeriod;
    Death death = Death::kUnproven;
    bool has_left = false;  // It is dead because it has said so.

    bool loyal() const { return guest != nullptr && guest->loyal; }
    bool dead() const { return death != Death::kUnproven; }
  };

  // There are no members before the first round.
  explicit Members(const Times& times) : times_(times) {}
  void Reset(const v1::Lineup& lineup, const Guests& guests, const Inheritance& inheritance,
             const Moment& now);

  // These ignore a node that is no member. OnDeath returns whether it is news.
  void OnAttached(const Guest& guest);
  void OnDetached(const Guest& guest, const Moment& now);
  bool OnDeath(NodeId node, bool has_left, const Moment& now);

  // Brings quorum and secure up to date.
  void Count(const Moment& now);
  bool quorum() const { return quorum_since_ != kNever; }
  // No other lobby can have a quorum while the guests' leases last.
  bool secure(const Moment& now) const { return now.real < secure_until_; }
  // The lobby may go on without the member, although it may live.
  bool IsSilent(const Member& member, const Moment& now) const;
  // The members to probe now.
  std::vector<v1::Place> TakeProbes(const Moment& now);

  Instant next_probe() const;
  // The probes that are under way will not be answered.
  void ProbeAgain(const Moment& now);

  // The seats come first.
  const std::vector<Member>& all() const { return members_; }
  const std::vector<Electorate>& electorates() const { return electorates_; }
  std::optional<uint32_t> IndexOf(NodeId node) const;

 private:
  Member* Find(NodeId node);

  const Times times_;
  std::vector<Member> members_;
  std::unordered_map<NodeId, uint32_t> indexes_;
  std::vector<Electorate> electorates_;
  NodeId lost_ = 0;
  Instant quorum_since_ = kNever;
  Instant secure_until_;
};

}  // namespace muster::lobby
