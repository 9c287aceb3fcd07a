// What a rank has called and what it waits for: the evidence from which a stall is explained.
#pragma once

#include <cstdint>
#include <vector>

#include "collectives/call.h"

namespace muster::collectives {

// Two ranks may share several links, so that sends and receives never queue behind collectives.
using Lane = uint8_t;
inline constexpr Lane kPointToPointLane = 0;
inline constexpr Lane kCollectiveLane = 1;
// For transfers whose tag is not 0. Release 0.1.0 has neither tags nor this lane.
inline constexpr Lane kTaggedLane = 2;

struct LinkProgress {
  Rank peer = 0;
  Lane lane = 0;
  // Once the peer has checked and consumed all that was sent, its `received` equals this `sent`.
  uint64_t sent = 0;
  uint64_t received = 0;
  // What the awaited calls need from the peer; also set while the link is still being made.
  bool awaits_send = false;
  bool awaits_recv = false;
};

struct Flight {
  // Collectives entered, those of count 0 too. Sends and receives take no number.
  uint64_t sequence = 0;
  // A running hash of their signatures, and of all else on which the ranks must agree.
  uint64_t digest = 0;
  // The last of them, up to 32, oldest first; the final one has the number `sequence`.
  std::vector<Signature> recent;
  bool in_call = false;  // A thread waits for a call. A call that nobody waits for does not count.
  // The running collective, if a collective is awaited. Otherwise the first awaited transfer.
  Signature current;
  int64_t current_tag = 0;
  bool collective_open = false;  // A collective has been started and is unfinished, awaited or not.
  // Changes whenever a call starts or ends, or data moves.
  uint64_t ticks = 0;
  std::vector<LinkProgress> links;
};

}  // namespace muster::collectives
