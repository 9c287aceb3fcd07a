// Why a communicator that has formed does not advance, from its ranks' flight records.
#pragma once

#include <memory>

#include "proto/diagnosis/roster.h"

namespace muster::diagnosis {

// A rank reports a call that has made no progress for this long.
inline constexpr Duration kStalled{400};
// From here on, the job is stuck.
inline constexpr Duration kStuck{2000};

// One rank in one communicator.
struct RankView {
  enum class Departure : uint8_t { kNone, kDestroyed, kExited };

  std::unique_ptr<v1::CommunicatorState> state;  // Null until it has reported.
  // The state answers the latest probe. An older one is still true as history.
  bool fresh = false;
  Departure departure = Departure::kNone;

  bool stalled() const { return fresh && Duration(state->stalled_ms()) >= kStalled; }
};

struct CommunicatorView {
  uint32_t size = 0;
  std::map<uint32_t, RankView> seats;
  bool failed = false;
  bool foreign = false;  // Of another init; seen only through ranks that are in both.
};

using CommunicatorViews = std::map<uint64_t, CommunicatorView>;

struct Mismatch {
  v1::Finding finding;
  // More reports could not change who is in the majority.
  bool settled = true;
};

// The first collective at which the ranks' calls differ, or a deadlock among their calls.
std::optional<Mismatch> FindMismatch(const Roster& roster, const CommunicatorView& communicator);

// Communicators that wait for each other because threads use them in different orders.
struct Crossing {
  v1::Finding finding;
  std::vector<uint64_t> communicators;
};
std::optional<Crossing> FindCrossing(const Roster& roster, const CommunicatorViews& communicators);

struct Stall {
  Duration longest{0};
  Ranks waiting;
  // The sources of the waiting, among ranks that answer.
  std::optional<v1::Finding> link_down;
  std::optional<v1::Finding> stragglers;
};

// Follows the waiting through all communicators: a rank that waits anywhere is no straggler.
Stall ExplainStall(const Roster& roster, const CommunicatorViews& communicators);

// Every other rank has entered this one's last collective, and taken what it sent.
class Confirmation {
 public:
  explicit Confirmation(const CommunicatorView& communicator);
  bool Covers(uint32_t rank) const;

 private:
  const CommunicatorView& communicator_;
  uint64_t reached_ = UINT64_MAX;
};

}  // namespace muster::diagnosis
