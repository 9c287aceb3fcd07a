// What is known of one communicator, from the states that its members have reported.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "proto/diagnosis/call.h"
#include "proto/report/rank_set.h"
#include "proto/wire/clock.h"
#include "proto/wire/timeouts.h"

namespace muster::diagnosis {

// v1::LinkState::lane of the links that carry collectives. Other lanes carry sends and receives.
inline constexpr uint32_t kCollectiveLane = 1;

enum class Departure : uint8_t { kNone, kDestroyed, kExited };

// The collectives that a rank has entered. Ranks with equal histories form one class of like
// ranks. A job of any size has only a few classes, so diagnosis compares classes instead of ranks.
struct History {
  uint64_t sequence = 0;
  uint64_t digest = 0;
  std::vector<Call> recent;  // Oldest first; the last one has the number `sequence`.
  Departure departure = Departure::kNone;

  // The collective with that number, if it is known. Leaving counts as one more collective.
  std::optional<Call> CallAt(uint64_t number) const;

  friend auto operator<=>(const History&, const History&) = default;
};

// One end of a link, as in v1::LinkState.
struct LinkView {
  uint32_t peer = 0;
  uint32_t lane = 0;
  uint64_t sent = 0;
  uint64_t received = 0;
  bool awaits_send = false;
  bool awaits_recv = false;

  bool awaited() const { return awaits_send || awaits_recv; }
  bool carries_transfers() const { return lane != kCollectiveLane; }
};

// One member of a communicator.
struct RankView {
  const History* history = nullptr;  // Shared with the rest of the rank's class.
  // The rank has answered the latest probe. Otherwise the fields below tell only of the past.
  bool fresh = false;
  std::optional<Call> current;
  Duration waited{0};  // For how long `current` has not moved.
  uint64_t thread = 0;
  std::vector<LinkView> links;
  Instant last_send;  // When the first record came that shows all of the sends in `links`.
  // As in v1::CommunicatorState.
  bool collective_open = false;
  bool can_go_on = false;

  bool in_call() const { return fresh && current; }
  bool stalled() const { return in_call() && waited >= timeouts::kStalled; }
  bool departed() const { return history->departure != Departure::kNone; }
};

class CommunicatorView {
 public:
  explicit CommunicatorView(uint32_t size) : size_(size) {}
  // For one who knows the members: their ranks in the init, which must outlive the view.
  explicit CommunicatorView(std::span<const uint32_t> members)
      : size_(members.size()), members_(members) {}
  // Not copyable, because the ranks point at the keys of classes_.
  CommunicatorView(CommunicatorView&&) = default;
  CommunicatorView& operator=(CommunicatorView&&) = default;

  // Replaces what is known of `rank`, unless the rank has departed, which is final.
  void Record(uint32_t rank, const v1::CommunicatorState& state, bool fresh,
              Departure departure = Departure::kNone, Instant now = {});
  // Marks every rank as not fresh, at the start of a round of probes.
  void Age(Instant now);
  // Returns false if the communicator had failed already.
  bool Fail() { return !std::exchange(failed_, true); }

  uint32_t size() const { return size_; }
  bool failed() const { return failed_; }
  // It had failed before the latest round of probes began, so its members wait in it no longer.
  bool failed_before_round() const { return failed_before_round_; }
  // The communicator belongs to another init, and is seen only through processes that are in both.
  bool foreign() const { return foreign_; }
  bool all_departed() const { return departed_ >= size_; }
  bool any_stalled() const;

  // The members that have reported, by their ranks in the init.
  const std::map<uint32_t, RankView>& ranks() const { return ranks_; }
  const std::map<History, std::set<uint32_t>>& classes() const { return classes_; }
  const RankView* Find(uint32_t rank) const;
  // The members that have not reported, as far as another member has named them.
  std::vector<uint32_t> Unopened() const;
  // Those that have reported, and the unopened.
  proto::RankSet KnownMembers() const;
  // As diagnosis::Describe, but with the call's root or peer as a rank of the init.
  std::string Describe(Call call) const;

  // The other end of a link of `rank`, or null if the peer has not reported that link.
  const LinkView* FarEnd(uint32_t rank, const LinkView& link) const;
  // The peer has sent on the link, or is trying to, and by its own record `rank` has not received.
  bool IsUndelivered(uint32_t rank, const LinkView& link) const;
  // As IsUndelivered, where the peer is known to have sent well before `rank` made that record.
  bool IsDown(uint32_t rank, const LinkView& link) const;
  // The number of the latest collective in which some member is stalled, or 0.
  uint64_t AwaitedSequence() const;

 private:
  uint32_t size_;
  std::span<const uint32_t> members_;
  // Without members_: the rank in the init of each member whose rank here is another.
  std::map<uint32_t, uint32_t> renumbered_;
  bool failed_ = false;
  bool failed_before_round_ = false;
  bool foreign_ = false;
  Instant round_start_;
  size_t departed_ = 0;
  proto::RankSet named_members_;
  std::map<History, std::set<uint32_t>> classes_;
  std::map<uint32_t, RankView> ranks_;
};

// By the communicator's id.
using CommunicatorViews = std::map<uint64_t, CommunicatorView>;

// Decides whether a rank that is leaving a communicator may count its last calls as successful.
class Confirmation {
 public:
  explicit Confirmation(const CommunicatorView& communicator);
  // Every other member has entered the last collective of `rank`, and received what it sent.
  bool Covers(uint32_t rank) const;

 private:
  const CommunicatorView& communicator_;
  uint64_t reached_by_all_ = 0;
};

}  // namespace muster::diagnosis
