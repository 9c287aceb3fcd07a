#include "collectives/links/link_table.h"

#include <sys/eventfd.h>

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "collectives/transport/factory.h"
#include "collectives/transport/ofi/ofi_transport.h"

namespace muster::collectives {
namespace {

LinkError FromStatus(const absl::Status& status) {
  LinkError error{.kind = Fault::Kind::kLocal,
                  .what = std::string(status.message()),
                  .advice = OfiAdvice(status)};
  if (absl::IsResourceExhausted(status)) error.kind = Fault::Kind::kResource;
  if (absl::IsUnavailable(status)) error.kind = Fault::Kind::kUnavailable;
  return error;
}

}  // namespace

LinkTable::LinkTable(const EngineOptions& options)
    : options_(options), bell_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {}

LinkSlot& LinkTable::Get(Rank peer, Lane lane, bool tentative) {
  if (const auto found = slots_.find({peer, lane}); found != slots_.end()) return found->second;
  std::unique_lock lock(mutex_);
  LinkSlot& slot = slots_[{peer, lane}];
  slot.peer = peer;
  slot.lane = lane;
  slot.tentative = tentative;
  lock.unlock();
  waits_.reserve(2 * slots_.size());
  published_.reserve(waits_.capacity());
  options_.request_link(peer, lane, tentative);
  return slot;
}

Progress LinkTable::Peek(LinkSlot& slot) {
  if (slot.link == nullptr) {
    return Note(IsAwaited(slot, Direction::kRecv) ? OpenNeeded(slot) : Open(slot), slot,
                Direction::kRecv);
  }
  const Progress progress = slot.link->Peek();
  if (progress == Progress::kDone) return progress;
  const bool peer_may_have_left = progress == Progress::kFailed &&
                                  slot.link->error().kind == Fault::Kind::kLink &&
                                  !IsAwaited(slot, Direction::kRecv);
  return peer_may_have_left ? Progress::kBlocked : Note(progress, slot, Direction::kRecv);
}

Progress LinkTable::Flush(LinkSlot& slot) {
  const Progress progress = slot.link->Flush();
  return progress == Progress::kDone ? progress : Note(progress, slot, Direction::kSend);
}

Progress LinkTable::Fail(SlotError error) {
  error_ = std::move(error);
  return Progress::kFailed;
}

Progress LinkTable::FlushCollectives() {
  while (!unflushed_.empty()) {
    LinkSlot& slot = *unflushed_.back();
    if (const Progress progress = Flush(slot); progress != Progress::kDone) return progress;
    slot.unflushed = false;
    unflushed_.pop_back();
  }
  return Progress::kDone;
}

void LinkTable::Abandon() {
  for (auto& [key, slot] : slots_) {
    if (slot.link != nullptr) slot.link->Abandon();
  }
}

std::chrono::microseconds LinkTable::TendFabric() {
  const auto on_fabric = [this](const Wait& wait) {
    return wait.slot->link != nullptr && TransportTo(wait.slot->peer) == TransportKind::kOfi;
  };
  if (fabric_ == nullptr || std::ranges::any_of(waits_, on_fabric)) return Wakeup().at_most;
  return fabric_->Tend();
}

void LinkTable::PublishWaits() {
  for (const Wait& wait : published_) {
    LinkSlot::Side& side = wait.slot->side(wait.direction);
    if (side.blocked_in_pass != pass_ || !IsAwaited(*wait.slot, wait.direction))
      side.awaited = false;
  }
  published_.clear();
  for (const Wait& wait : waits_) {
    if (!IsAwaited(*wait.slot, wait.direction)) continue;
    wait.slot->side(wait.direction).awaited = true;
    published_.push_back(wait);
  }
}

void LinkTable::WithdrawWaits() {
  for (const Wait& wait : published_) wait.slot->side(wait.direction).awaited = false;
  published_.clear();
}

absl::StatusOr<Transport*> LinkTable::TransportOf(TransportKind kind) {
  if (!transports_.contains(kind)) {
    // Opening a fabric can take seconds. Meanwhile this rank waits for no peer, and must not seem
    // to, or the root would take its links for down.
    WithdrawWaits();
    absl::StatusOr<std::unique_ptr<Transport>> made = MakeTransport(kind, options_);
    if (!made.ok()) return made.status();
    transports_[kind] = *std::move(made);
    if (kind == TransportKind::kOfi) fabric_ = transports_[kind].get();
  }
  return transports_[kind].get();
}

Progress LinkTable::OpenNeeded(LinkSlot& slot) {
  if (std::exchange(slot.tentative, false)) options_.request_link(slot.peer, slot.lane, false);
  return Open(slot);
}

Progress LinkTable::Open(LinkSlot& slot) {
  std::unique_lock lock(mutex_);
  const auto adopted = adopted_.find({slot.peer, slot.lane});
  if (adopted == adopted_.end()) return Progress::kBlocked;
  lock.unlock();
  const TransportKind kind = TransportTo(slot.peer);
  const absl::StatusOr<Transport*> transport = TransportOf(kind);
  // If the transport cannot be had, the socket stays open. The peer would otherwise see its link
  // break, and might be believed before this rank has given the cause.
  absl::StatusOr<std::unique_ptr<Link>> link =
      transport.ok() ? (*transport)->Open(slot.peer, slot.lane, std::move(adopted->second))
                     : transport.status();
  if (!link.ok()) {
    error_.error = FromStatus(link.status());
    return Progress::kFailed;
  }
  slot.link = *std::move(link);
  if (options_.log && options_.log_level >= LogLevel::kTrace) {
    options_.log(LogLevel::kTrace, absl::StrCat("opened lane ", slot.lane, " to rank ", slot.peer,
                                                " over ", NameOf(kind)));
  }
  return Progress::kMoved;
}

// Opens the transports that this engine's links would use, and no other, since a fabric is slow to
// open.
absl::Status LinkTable::Register(void* buffer, size_t bytes) {
  DropFreed();
  if (registered_.contains(buffer)) {
    return absl::InvalidArgumentError("the buffer is already registered");
  }
  std::shared_ptr<const Allocation> allocation = Allocation::Holding(buffer);
  if (allocation != nullptr &&
      bytes > allocation->bytes().size() -
                  (static_cast<std::byte*>(buffer) - allocation->bytes().data())) {
    return absl::InvalidArgumentError("the buffer reaches past the memory of its muster_mem_alloc");
  }
  std::vector<TransportKind> kinds;
  if (std::ranges::max(options_.host_of) > 0) kinds.push_back(options_.between_hosts);
  if (options_.host_of.size() > 1) kinds.push_back(options_.within_host);
  kinds.erase(std::unique(kinds.begin(), kinds.end()), kinds.end());
  // Only a fabric can fail, and it comes first, so a failure leaves nothing registered.
  for (const TransportKind kind : kinds) {
    const absl::StatusOr<Transport*> transport = TransportOf(kind);
    absl::Status status =
        transport.ok() ? (*transport)->Register(buffer, bytes) : transport.status();
    if (!status.ok()) return status;
  }
  registered_.emplace(buffer, std::move(allocation));
  return absl::OkStatus();
}

absl::Status LinkTable::Deregister(void* buffer) {
  const auto entry = registered_.extract(buffer);
  if (entry.empty()) return absl::InvalidArgumentError("the buffer is not registered");
  absl::Status status;
  for (const auto& [kind, transport] : transports_) status.Update(transport->Deregister(buffer));
  return status;
}

void LinkTable::DropFreed() {
  // Without this check, registering many buffers would take quadratic time.
  const uint64_t frees = Allocation::Frees();
  if (std::exchange(frees_seen_, frees) == frees) return;
  std::vector<void*> freed;
  for (const auto& [buffer, allocation] : registered_) {
    if (allocation != nullptr && allocation->freed()) freed.push_back(buffer);
  }
  for (void* buffer : freed) Deregister(buffer).IgnoreError();
}

void LinkTable::Ring() const { eventfd_write(bell_.get(), 1); }

void LinkTable::Silence() const {
  eventfd_t rings = 0;
  eventfd_read(bell_.get(), &rings);
}

void LinkTable::Adopt(Rank peer, Lane lane, Fd socket) {
  std::unique_lock lock(mutex_);
  adopted_.try_emplace({peer, lane}, std::move(socket));
  lock.unlock();
  Ring();
}

std::vector<LinkProgress> LinkTable::ReadProgress() const {
  const std::scoped_lock lock(mutex_);
  std::vector<LinkProgress> links;
  links.reserve(slots_.size());
  for (const auto& [key, slot] : slots_) {
    const auto& [out, in] = slot.sides;
    links.push_back(
        {slot.peer, slot.lane, out.messages.get(), in.messages.get(), out.awaited, in.awaited});
  }
  return links;
}

TransportKind LinkTable::TransportTo(Rank peer) const {
  return options_.host_of[peer] == options_.host_of[options_.self] ? options_.within_host
                                                                   : options_.between_hosts;
}

}  // namespace muster::collectives
