#include "daemon/lobby/core/members.h"

#include <algorithm>

namespace muster::lobby {
namespace {

constexpr size_t kMaxProbesAtOnce = 256;
// The port of a process that is dying may outlast its connections, and then answers the first
// probe.
constexpr Duration kFirstProbePause{4};
// After a takeover the living members come by themselves, at about this rate.
constexpr std::chrono::microseconds kArrivalPerMember{250};

}  // namespace

void Members::Reset(const v1::Lineup& lineup, const Guests& guests, const Inheritance& inheritance,
                    const Moment& now) {
  members_.clear();
  indexes_.clear();
  electorates_ = ElectoratesOf(lineup);
  lost_ = inheritance.lost;
  const Instant probe_at = now.awake + MemberCount(lineup) * kArrivalPerMember;
  for (Entrant& who : MembersOf(lineup)) {
    const NodeId id = who.id;
    indexes_[id] = members_.size();
    members_.push_back({.who = std::move(who),
                        .guest = guests.Find(id),
                        .heard = id == lost_ ? inheritance.lost_heard : now.awake,
                        .lease = inheritance.lease,
                        .probe_at = probe_at});
  }
  if (inheritance.lost_is_dead) OnDeath(lost_, /*has_left=*/false, now);
}

std::optional<uint32_t> Members::IndexOf(NodeId node) const {
  const auto found = indexes_.find(node);
  return found == indexes_.end() ? std::nullopt : std::optional(found->second);
}

Members::Member* Members::Find(NodeId node) {
  const std::optional<uint32_t> index = IndexOf(node);
  return index ? &members_[*index] : nullptr;
}

void Members::OnAttached(const Guest& guest) {
  if (Member* member = Find(guest.who.id)) member->guest = &guest;
  if (guest.who.id == lost_) lost_ = 0;
}

void Members::OnDetached(const Guest& guest, const Moment& now) {
  Member* member = Find(guest.who.id);
  if (member == nullptr) return;
  member->guest = nullptr;
  member->heard = guest.heard;
  member->lease = std::max(member->lease, guest.lease);
  member->probe_at = now.awake;
  member->probe_pause = kFirstProbePause;
}

bool Members::OnDeath(NodeId node, bool has_left, const Moment& now) {
  Member* member = Find(node);
  if (member == nullptr || member->dead()) return false;
  member->death = now.real < member->lease ? Death::kWitnessed : Death::kUnwitnessed;
  member->has_left = has_left;
  return true;
}

// A lobby needs more than half of the living in each electorate. Those who died unwitnessed may
// have formed a round elsewhere first, so with them, the absent must still not be the greater part.
void Members::Count(const Moment& now) {
  bool quorum = true;
  bool secure = true;
  for (const Electorate& electorate : electorates_) {
    size_t loyal = 0;
    size_t leased = 0;
    size_t living = 0;
    size_t voters = 0;
    for (const uint32_t index : electorate) {
      const Member& member = members_[index];
      loyal += static_cast<size_t>(member.loyal());
      leased += static_cast<size_t>(member.loyal() && now.real < member.guest->lease);
      living += static_cast<size_t>(!member.dead());
      voters += static_cast<size_t>(member.death != Death::kWitnessed);
    }
    quorum = quorum && 2 * loyal > living && 2 * loyal >= voters;
    secure = secure && 2 * leased >= voters;
  }
  quorum_since_ = quorum ? std::min(quorum_since_, now.awake) : kNever;
  secure_until_ = secure ? now.real + times_.beat : Instant();
}

// Members that were with another lobby need time to find this one. The lobby that this one has
// replaced has had its time, since those who voted for this one waited that long for it.
bool Members::IsSilent(const Member& member, const Moment& now) const {
  if (member.guest != nullptr || member.dead() || !quorum()) return false;
  // A lobby that is itself cut off loses its members one by one, and has a quorum until the last.
  if (!secure(now)) return false;
  const Instant since =
      member.who.id == lost_ ? member.heard : std::max(member.heard, quorum_since_);
  return now.awake - since >= times_.silence;
}

Instant Members::next_probe() const {
  Instant next = kNever;
  for (const Member& member : members_) {
    if (member.guest == nullptr && !member.dead()) next = std::min(next, member.probe_at);
  }
  return next;
}

void Members::ProbeAgain(const Moment& now) {
  for (Member& member : members_) member.probe_at = now.awake;
}

std::vector<v1::Place> Members::TakeProbes(const Moment& now) {
  std::vector<Member*> due;
  for (Member& member : members_) {
    if (member.guest == nullptr && !member.dead() && member.probe_at <= now.awake) {
      due.push_back(&member);
    }
  }
  std::ranges::stable_sort(due, {}, &Member::probe_at);
  due.resize(std::min(due.size(), kMaxProbesAtOnce));
  std::vector<v1::Place> places;
  for (Member* member : due) {
    member->probe_at = now.awake + member->probe_pause;
    member->probe_pause = std::min(2 * member->probe_pause, kReviewPeriod);
    places.push_back(member->who.place());
  }
  return places;
}

}  // namespace muster::lobby
