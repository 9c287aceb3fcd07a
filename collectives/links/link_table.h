// An engine's links, made on first use from the sockets that its owner hands it.
#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "collectives/flight.h"
#include "collectives/links/counter.h"
#include "collectives/options.h"
#include "collectives/transport/shm/allocation.h"
#include "collectives/transport/transport.h"

namespace muster::collectives {

// What the engine keeps for one peer and lane, from the time it asks for that link.
struct LinkSlot {
  // What is kept for each direction.
  struct Side {
    Counter messages;
    std::atomic<bool> awaited = false;  // As the flight record shows it.
    // The last pass in which this side was blocked, and the last in which a thread waited for a
    // transfer on it.
    uint64_t blocked_in_pass = 0;
    uint64_t awaited_in_pass = 0;
  };
  Side& side(Direction direction) { return sides[static_cast<size_t>(direction)]; }

  Rank peer = 0;
  Lane lane = 0;
  std::unique_ptr<Link> link;  // Null until the socket has come.
  bool tentative = false;      // See EngineOptions::request_link.
  bool unflushed = false;
  std::array<Side, 2> sides;
};

struct Wait {
  LinkSlot* slot;
  Direction direction;
};

// What made LinkTable return kFailed.
struct SlotError {
  Rank peer = -1;
  LinkError error;
  Header expected;  // For a mismatch.
};

class LinkTable {
 public:
  // The options must outlive the table.
  explicit LinkTable(const EngineOptions& options);

  // The first call for a peer and lane asks for that link. The slot lasts as long as the table.
  // The link stays tentative until Send or Receive needs it.
  LinkSlot& Get(Rank peer, Lane lane, bool tentative = false);

  // Link's Send (or Lend), Fan and Receive. They are blocked while the slot has no link yet.
  Progress Send(LinkSlot& slot, const Header& header, const std::byte* payload, Loan loan);
  Progress Fan(LinkSlot& slot, const Header& header, const std::byte* payload, Loan loan,
               bool first);
  Progress Receive(LinkSlot& slot, const Header& expected, Sink& sink);
  // Link's Peek. A link that has broken counts as blocked until a thread waits for it, since a peer
  // may leave without answering a receive that was posted just in case.
  Progress Peek(LinkSlot& slot);
  // The slot has carried a message.
  Progress Flush(LinkSlot& slot);
  // Flushes the links of the collectives' lane that have carried a message since the last time.
  Progress FlushCollectives();
  void Abandon();
  // Keeps a failure that no link has seen, for `error`. Returns kFailed.
  [[gnu::cold]] Progress Fail(SlotError error);
  const SlotError& error() const { return error_; }

  // Tends the fabric, unless the last pass has polled it already or there is none. Returns how long
  // the engine may sleep.
  std::chrono::microseconds TendFabric();

  // Starts a pass, which is one attempt at all of the engine's work. `waits` then lists the links
  // on which the pass was blocked.
  void BeginPass();
  const std::vector<Wait>& waits() const { return waits_; }
  // These say for what a thread waits in this pass.
  void AwaitCollectives() { collectives_awaited_in_pass_ = pass_; }
  void Await(LinkSlot& slot, Direction direction) const {
    slot.side(direction).awaited_in_pass = pass_;
  }
  bool IsAwaited(LinkSlot& slot, Direction direction) const {
    return slot.side(direction).awaited_in_pass == pass_ ||
           (slot.lane == kCollectiveLane && collectives_awaited_in_pass_ == pass_);
  }
  // Shows the awaited ones among the waits in the flight record, until they change.
  void PublishWaits();
  void WithdrawWaits();

  absl::Status Register(void* buffer, size_t bytes);
  absl::Status Deregister(void* buffer);

  // The bell wakes a sleeping engine: it is readable after Ring, until Silence. It is invalid if
  // the process had no descriptor to spare.
  const Fd& bell() const { return bell_; }
  void Silence() const;

  // The rest may be called from any thread.
  void Ring() const;
  void Adopt(Rank peer, Lane lane, Fd socket);
  std::vector<LinkProgress> ReadProgress() const;
  TransportKind TransportTo(Rank peer) const;

 private:
  using Key = std::pair<Rank, Lane>;

  absl::StatusOr<Transport*> TransportOf(TransportKind kind);
  // Deregisters the buffers whose allocations have been freed.
  void DropFreed();
  Progress Open(LinkSlot& slot);
  Progress OpenNeeded(LinkSlot& slot);
  Progress Note(Progress progress, LinkSlot& slot, Direction direction);

  const EngineOptions& options_;
  const Fd bell_;
  // The buffers given to Register. They are tracked on every transport, so that a program's mistake
  // shows before the program first runs on a fabric. Each has the allocation that holds it, if any.
  std::map<void*, std::shared_ptr<const Allocation>> registered_;
  uint64_t frees_seen_ = 0;  // Allocation::Frees at the last DropFreed.
  std::map<TransportKind, std::unique_ptr<Transport>> transports_;
  Transport* fabric_ = nullptr;  // The ofi transport, once it is among them.

  mutable std::mutex mutex_;
  std::map<Key, LinkSlot> slots_;  // The engine's thread alone adds to it, and reads it unlocked.
  std::map<Key, Fd> adopted_;

  std::vector<LinkSlot*> unflushed_;
  uint64_t pass_ = 0;
  uint64_t collectives_awaited_in_pass_ = 0;
  std::vector<Wait> waits_;
  std::vector<Wait> published_;
  SlotError error_;
};

// These are inline because every message passes through them.

inline Progress LinkTable::Send(LinkSlot& slot, const Header& header, const std::byte* payload,
                                Loan loan) {
  if (slot.link == nullptr) return Note(OpenNeeded(slot), slot, Direction::kSend);
  const Progress progress = loan == Loan::kNone ? slot.link->Send(header, payload)
                                                : slot.link->Lend(header, payload, loan);
  return Note(progress, slot, Direction::kSend);
}

inline Progress LinkTable::Fan(LinkSlot& slot, const Header& header, const std::byte* payload,
                               Loan loan, bool first) {
  const Progress progress =
      slot.link == nullptr ? OpenNeeded(slot) : slot.link->Fan(header, payload, loan, first);
  return Note(progress, slot, Direction::kSend);
}

inline Progress LinkTable::Receive(LinkSlot& slot, const Header& expected, Sink& sink) {
  if (slot.link == nullptr) return Note(OpenNeeded(slot), slot, Direction::kRecv);
  const Progress progress = slot.link->Receive(expected, sink);
  if (progress == Progress::kFailed) error_.expected = expected;
  return Note(progress, slot, Direction::kRecv);
}

inline Progress LinkTable::Note(Progress progress, LinkSlot& slot, Direction direction) {
  LinkSlot::Side& side = slot.side(direction);
  if (progress == Progress::kDone) {
    side.messages.Increment();
    if (slot.lane == kCollectiveLane && !std::exchange(slot.unflushed, true))
      unflushed_.push_back(&slot);
  } else if (progress == Progress::kBlocked) {
    if (std::exchange(side.blocked_in_pass, pass_) != pass_) waits_.push_back({&slot, direction});
  } else if (progress == Progress::kFailed) {
    error_.peer = slot.peer;
    if (slot.link != nullptr) error_.error = slot.link->error();
  }
  return progress;
}

inline void LinkTable::BeginPass() {
  ++pass_;
  waits_.clear();
}

}  // namespace muster::collectives
