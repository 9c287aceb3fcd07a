// The calls that one engine has been given to run together. Its collectives run one after another;
// its sends and receives run beside them, in order for each peer.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "collectives/call.h"
#include "collectives/links/link_table.h"
#include "collectives/options.h"
#include "collectives/planning/planner.h"
#include "collectives/runtime/executor.h"
#include "collectives/runtime/flight_recorder.h"
#include "collectives/transport/mapping.h"

namespace muster::collectives {

class Batch {
 public:
  // The references outlive the batch.
  Batch(const EngineOptions& options, LinkTable& links, Planner& planner, FlightRecorder& recorder)
      : options_(options),
        links_(links),
        planner_(planner),
        recorder_(recorder),
        executor_(links) {}

  void Add(const Call& call);
  // Passes a few bytes each way on the collectives' link.
  void AddGreeting(Rank peer);
  // FailedPrecondition unless this rank's sends to itself pair up with its receives from itself.
  absl::Status CheckOwnTransfers() const {
    return own_sends_.empty() && own_receives_.empty() ? absl::OkStatus() : PairOwnTransfers();
  }
  // Done once all is sent, received and flushed. On kFailed, see error.
  Progress Advance();
  void Clear();

  const SlotError& error() const { return error_.error.what.empty() ? links_.error() : error_; }
  // The first unfinished call, or the last call if all have finished.
  const Signature& current() const { return current_; }

 private:
  struct Transfer {
    Call call;
    LinkSlot* slot;
    size_t message_bytes = kMaxMessageBytes;  // The size of all its messages but the last.
    size_t done = 0;                          // How many bytes have been sent or received.
    bool finished = false;
  };

  absl::Status PairOwnTransfers() const;
  [[gnu::noinline]] void CopyOwnTransfers();
  Progress AdvanceCollectives();
  Progress StartCollective();
  size_t CountFusable() const;
  [[gnu::noinline]] bool Pack();
  [[gnu::noinline]] void Unpack() const;
  bool IsInPlace(const Call& call) const;
  bool Reserve(Mapping& memory, size_t bytes) {
    return memory.size() >= bytes || Grow(memory, bytes);
  }
  [[gnu::cold, gnu::noinline]] bool Grow(Mapping& memory, size_t bytes);
  [[gnu::noinline]] Progress AdvanceTransfers();
  Progress AdvanceTransfer(Transfer& transfer);
  void SetCurrent(const Signature& signature);

  const EngineOptions& options_;
  LinkTable& links_;
  Planner& planner_;
  FlightRecorder& recorder_;
  Executor executor_;

  std::vector<Call> collectives_;
  size_t finished_ = 0;
  std::span<const Call> running_;  // Several, if they are fused.
  std::vector<Transfer> transfers_;
  std::vector<Call> own_sends_;
  std::vector<Call> own_receives_;
  Signature current_;

  Mapping scratch_;
  Mapping fused_;
  Call packed_;  // The one call, in `fused_`, that fused calls run as.
  uint64_t greeting_ = 0;
  SlotError error_;
};

}  // namespace muster::collectives
