// Calls that were started together on one engine, and that finish together.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "collectives/call.h"

namespace muster::collectives {

struct LinkSlot;

// Lets a collective run while its input still arrives, and its output already leaves. Both numbers
// are elements from the start of every block.
struct Window {
  uint64_t available = 0;  // The engine reads no input beyond it.
  uint64_t produced = 0;   // The engine will not write the output below it again. It may lag.
};

// Whether a collective can run under a Window.
constexpr bool TakesWindow(const Signature& signature) {
  return signature.kind < Kind::kBarrier && signature.op != Op::kPremulSum;
}

// An engine keeps pointers into an operation until the operation has finished or the engine has
// failed.
struct Operation {
  struct Part {
    // A receive from any source gets its source as the peer, once that is known.
    Call call;
    // The rest is the engine's.
    Operation* operation = nullptr;
    LinkSlot* slot = nullptr;  // For a transfer that is unfinished and whose peer is known.
    bool finished = false;
  };

  std::vector<Part> parts;
  Window* window = nullptr;  // Only for an operation of one part.
  // The engine's counts of unfinished parts.
  size_t collectives = 0;
  size_t transfers = 0;
};

// An operation's transfers between a rank and itself, in the order in which they pair up.
struct OwnTransfers {
  std::vector<const Call*> sends;
  std::vector<const Call*> receives;
};
OwnTransfers OwnTransfersOf(const Operation& operation, Rank self);

// FailedPrecondition unless each of those sends has a receive that agrees with it.
absl::Status CheckOwnTransfers(const Operation& operation, Rank self);

}  // namespace muster::collectives
