// Random programs of calls that are started without waiting, with the results that they must give.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "collectives/call.h"
#include "tests/unit/collectives/reference.h"

namespace muster::collectives {

// One call of one rank, with its own buffers.
struct PlannedCall {
  // Points into this object.
  Call call();

  Signature signature;
  int64_t tag = 0;
  double factor = 1;
  std::vector<uint64_t> send_counts;
  std::vector<uint64_t> recv_counts;
  Bytes input;
  Bytes output;
  Bytes expected;
  Rank source = 0;  // Of a receive.
};

// Calls that a rank starts together.
struct PlannedGroup {
  std::vector<PlannedCall> calls;
  // The rank may wait for this group before it starts the next, with no risk of a deadlock.
  bool may_wait = false;
};

// For each rank, the groups that it starts, in order. Blocks have up to `most_elements`.
std::vector<std::vector<PlannedGroup>> MakeProgram(unsigned seed, int size, size_t most_elements);

}  // namespace muster::collectives
