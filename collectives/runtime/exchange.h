// Runs an uneven collective. Every block goes straight to the rank that needs it, under a header
// with the block's count, so that the receiver checks the sender's counts against its own.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "collectives/call.h"
#include "collectives/kernels/reducer.h"
#include "collectives/links/link_table.h"
#include "collectives/options.h"
#include "collectives/runtime/flow.h"

namespace muster::collectives {

class Exchange {
 public:
  // Blocks that are reduced travel in messages of this size, whose partial results take up to
  // twice as much scratch memory.
  static constexpr size_t kReducedMessageBytes = size_t{256} << 10;

  // The references outlive the exchange.
  Exchange(const EngineOptions& options, LinkTable& links) : options_(options), links_(links) {}

  // The call's buffers and `scratch` last until the call is done.
  void Start(const Call& call, Header header, std::byte* scratch, Loan loan);
  // Does a bounded amount of work. On kFailed, see LinkTable::error.
  Progress Advance();

 private:
  struct Outgoing {
    Flow flow;
    const std::byte* block;
  };
  struct Incoming {
    Flow flow;
    std::byte* block;
  };
  // This rank's block of a reduce-scatter. It is made one message at a time, from the ranks' inputs
  // in rank order, so that its bits do not depend on which message came first.
  struct Reduction {
    Reducer reducer;
    const std::byte* own;
    std::byte* result;
    std::byte* scratch;
    size_t bytes;
    std::vector<Flow> flows;  // From the other ranks, in order.
    size_t done = 0;
    Rank next = 0;  // Whose input to the current message is due.
  };

  Progress Reduce();

  const EngineOptions& options_;
  LinkTable& links_;
  Loan loan_ = Loan::kNone;
  std::vector<Outgoing> outgoing_;
  std::vector<Incoming> incoming_;
  std::optional<Reduction> reduction_;
};

}  // namespace muster::collectives
