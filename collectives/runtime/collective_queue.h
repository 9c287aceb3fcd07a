// Runs the collectives of an engine's operations, one after another, in the order of Add. Only
// collectives of one operation are fused, because ranks differ in what else is queued at the time.
#pragma once

#include <cstddef>
#include <deque>
#include <span>
#include <vector>

#include "collectives/links/link_table.h"
#include "collectives/operation.h"
#include "collectives/options.h"
#include "collectives/planning/planner.h"
#include "collectives/runtime/completions.h"
#include "collectives/runtime/exchange.h"
#include "collectives/runtime/executor.h"
#include "collectives/runtime/flight_recorder.h"
#include "collectives/transport/mapping.h"

namespace muster::collectives {

class CollectiveQueue {
 public:
  // The references outlive the queue.
  CollectiveQueue(const EngineOptions& options, LinkTable& links, Planner& planner,
                  FlightRecorder& recorder, Completions& completions)
      : options_(options),
        links_(links),
        planner_(planner),
        recorder_(recorder),
        completions_(completions),
        executor_(links),
        exchange_(options, links) {}

  bool empty() const { return first_ == nullptr; }
  // The operation has a collective.
  void Add(Operation& operation);
  // The queue is not empty. On kFailed, see LinkTable::error.
  Progress Advance();
  // For a blocking call, which needs no operation. The queue is empty, and the call lasts until
  // AdvanceLoaded has given kDone.
  void LoadAlone(const Call& call) {
    collectives_.clear();
    collectives_.push_back(&call);
    Rewind();
  }
  // Runs the loaded collectives, and flushes their links.
  Progress AdvanceLoaded();
  // After a failure. The flight record stays as it is.
  void Clear();

  // The common signature of the running or next collective, or of the last if all have run.
  const Signature& current() const { return current_; }

 private:
  int size() const { return static_cast<int>(options_.host_of.size()); }
  void Load(Operation& operation);
  void Rewind() {
    finished_ = 0;
    MakeCurrent(*collectives_.front());
  }
  void MakeCurrent(const Call& call) {
    current_ = IsUneven(call.signature.kind) ? CommonSignature(call, size()) : call.signature;
  }
  Progress Run();
  Progress AdvanceRunning();
  Progress Start();
  [[gnu::noinline]] Progress StartExchange(const Call& call, bool last);
  Header NextHeader() const;
  size_t CountFusable() const;
  [[gnu::noinline]] bool Pack();
  [[gnu::noinline]] void Unpack() const;
  [[gnu::noinline]] bool Scale();
  bool IsInPlace(const Call& call) const;
  bool Reserve(Mapping& memory, size_t bytes) {
    return memory.size() >= bytes || Grow(memory, bytes);
  }
  [[gnu::cold, gnu::noinline]] bool Grow(Mapping& memory, size_t bytes);

  const EngineOptions& options_;
  LinkTable& links_;
  Planner& planner_;
  FlightRecorder& recorder_;
  Completions& completions_;
  Executor executor_;
  Exchange exchange_;

  Operation* first_ = nullptr;  // Whose collectives are loaded, unless LoadAlone has loaded one.
  std::deque<Operation*> later_;
  std::vector<const Call*> collectives_;  // Those that are loaded.
  size_t finished_ = 0;
  std::span<const Call* const> running_;  // Several, if they are fused.
  Signature current_;

  Mapping scratch_;
  Mapping staging_;  // The input of fused calls, or an input after it has been multiplied.
  Call staged_;      // The call that then runs in place of the user's.
};

}  // namespace muster::collectives
