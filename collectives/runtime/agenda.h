// An engine's unfinished operations. Their collectives run one after another, and their sends and
// receives run beside those.
#pragma once

#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "collectives/links/link_table.h"
#include "collectives/operation.h"
#include "collectives/options.h"
#include "collectives/planning/planner.h"
#include "collectives/runtime/collective_queue.h"
#include "collectives/runtime/completions.h"
#include "collectives/runtime/flight_recorder.h"
#include "collectives/runtime/plain_transfers.h"
#include "collectives/runtime/tagged_transfers.h"

namespace muster::collectives {

class Agenda {
 public:
  // The references outlive the agenda.
  Agenda(const EngineOptions& options, LinkTable& links, Planner& planner, FlightRecorder& recorder)
      : options_(options),
        links_(links),
        recorder_(recorder),
        collectives_(options, links, planner, recorder, completions_),
        plain_(options, links, completions_, kPointToPointLane),
        tagged_(options, links, completions_) {}

  // See Engine::Start and Engine::Await.
  void Add(Operation& operation);
  void Await(std::span<Operation* const> operations);
  // Adds an operation of transfers that use the collectives' links.
  void AddGreetings(Operation& operation);
  // One pass. kDone if `finished` has an operation. On kFailed, see LinkTable::error.
  Progress Advance();
  // The caller empties the list, and takes its operations out of the awaited ones, before the next
  // pass.
  std::vector<Operation*>& finished() { return completions_.finished(); }
  // Forgets all operations after a failure. The flight record stays as it is.
  void Clear();

  // A blocking collective on an empty agenda. These two save the bookkeeping of an operation, which
  // would add a quarter to a small call.
  void BeginAlone(const Call& call) {
    collectives_.LoadAlone(call);
    recorder_.SetCurrent(collectives_.current(), 0);
  }
  Progress AdvanceAlone() {
    links_.BeginPass();
    links_.AwaitCollectives();
    const Progress progress = collectives_.AdvanceLoaded();
    if (progress != Progress::kDone) return progress;
    links_.WithdrawWaits();
    recorder_.Leave();
    return progress;
  }

  const Signature& current_collective() const { return collectives_.current(); }

 private:
  [[gnu::noinline]] void AddTransfers(Operation& operation);
  void MarkWaits();
  [[gnu::noinline]] const Call* MarkTransfers(Operation& operation);
  void Show(const Signature& signature, int64_t tag);
  [[gnu::noinline]] bool AdvanceTransfers(Movement& movement);

  const EngineOptions& options_;
  LinkTable& links_;
  FlightRecorder& recorder_;
  Completions completions_;
  CollectiveQueue collectives_;
  PlainTransfers plain_;
  TaggedTransfers tagged_;
  std::optional<PlainTransfers> greetings_;
  std::vector<Operation*> awaited_;
  std::optional<std::pair<Signature, int64_t>> shown_;  // The flight record's call, and its tag.
};

}  // namespace muster::collectives
