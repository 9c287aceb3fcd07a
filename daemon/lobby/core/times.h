// The times of an elastic job. All but the dial's follow from the limit for silence, on which the
// job's nodes agree.
#pragma once

#include <algorithm>

#include "proto/lobby.pb.h"
#include "proto/wire/clock.h"

namespace muster::lobby {

// For a connection with its handshake, and again for the first answer on it.
inline constexpr Duration kDialTimeout{2000};
// How often a lobby looks at its deadlines, and probes the members that are not attached.
inline constexpr Duration kReviewPeriod{250};
// How often a lobby that has moved asks at the endpoints, where newcomers may be waiting.
inline constexpr Duration kEndpointPeriod{500};

struct Times {
  explicit Times(const v1::Policy& policy)
      : silence(BoundedDuration(policy.evict_silent_ms())),
        beat(std::min(Duration(1000), silence / 8)),
        lease(silence * 3 / 8) {}

  // After this long, a lobby may go on without a node, and a node may leave its lobby for another.
  Duration silence;
  Duration beat;
  // For this long after it sent a stamp that came back, the sender knows that the other side has
  // not gone on without it. A node's lease rests on its lobby's, which is up to a beat old, so two
  // leases and a beat must not exceed `silence`.
  Duration lease;
};

}  // namespace muster::lobby
