#include "collectives/ports.h"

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

Ports::Ports(const EngineOptions& options)
    : options_(options), bell_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {}

Port& Ports::Get(Rank peer, Lane lane) {
  if (const auto found = ports_.find({peer, lane}); found != ports_.end()) return found->second;
  std::unique_lock lock(mutex_);
  Port& port = ports_[{peer, lane}];
  port.peer = peer;
  port.lane = lane;
  lock.unlock();
  waits_.reserve(2 * ports_.size());
  published_.reserve(waits_.capacity());
  options_.request_link(peer, lane);
  return port;
}

Progress Ports::Flush() {
  while (!unflushed_.empty()) {
    Port& port = *unflushed_.back();
    const Progress progress = port.link->Flush();
    if (progress != Progress::kDone) return Note(progress, port, Direction::kSend);
    port.unflushed = false;
    unflushed_.pop_back();
  }
  return Progress::kDone;
}

void Ports::Abandon() {
  for (auto& [key, port] : ports_) {
    if (port.link != nullptr) port.link->Abandon();
  }
}

void Ports::PublishWaits() {
  for (const Wait& wait : published_) {
    Port::Side& side = wait.port->side(wait.direction);
    if (side.busy_in_pass != pass_) side.awaited = false;
  }
  for (const Wait& wait : waits_) wait.port->side(wait.direction).awaited = true;
  published_ = waits_;
}

void Ports::WithdrawWaits() {
  for (const Wait& wait : published_) wait.port->side(wait.direction).awaited = false;
  published_.clear();
}

absl::StatusOr<Transport*> Ports::TransportOf(TransportKind kind) {
  if (!transports_.contains(kind)) {
    absl::StatusOr<std::unique_ptr<Transport>> made = MakeTransport(kind, options_);
    if (!made.ok()) return made.status();
    transports_[kind] = *std::move(made);
  }
  return transports_[kind].get();
}

Progress Ports::Open(Port& port) {
  std::unique_lock lock(mutex_);
  auto adopted = adopted_.extract({port.peer, port.lane});
  lock.unlock();
  if (adopted.empty()) return Progress::kBlocked;
  const TransportKind kind = TransportTo(port.peer);
  const absl::StatusOr<Transport*> transport = TransportOf(kind);
  absl::StatusOr<std::unique_ptr<Link>> link =
      transport.ok() ? (*transport)->Open(port.peer, port.lane, std::move(adopted.mapped()))
                     : transport.status();
  if (!link.ok()) {
    error_.error = FromStatus(link.status());
    return Progress::kFailed;
  }
  port.link = *std::move(link);
  if (options_.log && options_.log_level >= LogLevel::kTrace) {
    options_.log(LogLevel::kTrace, absl::StrCat("opened lane ", port.lane, " to rank ", port.peer,
                                                " over ", NameOf(kind)));
  }
  return Progress::kMoved;
}

// Only a fabric registers memory, and one that no link would use is not opened for it.
absl::Status Ports::Register(void* buffer, size_t bytes) {
  const bool spans_hosts = std::ranges::max(options_.host_of) > 0;
  const bool within = options_.within_host == TransportKind::kOfi && options_.host_of.size() > 1;
  const bool between = options_.between_hosts == TransportKind::kOfi && spans_hosts;
  if (registered_.contains(buffer)) {
    return absl::InvalidArgumentError("the buffer is already registered");
  }
  absl::Status status;
  if (within || between) {
    const absl::StatusOr<Transport*> fabric = TransportOf(TransportKind::kOfi);
    status = fabric.ok() ? (*fabric)->Register(buffer, bytes) : fabric.status();
  }
  if (status.ok()) registered_.insert(buffer);
  return status;
}

absl::Status Ports::Deregister(void* buffer) {
  if (registered_.erase(buffer) == 0) {
    return absl::InvalidArgumentError("the buffer is not registered");
  }
  const auto fabric = transports_.find(TransportKind::kOfi);
  return fabric == transports_.end() ? absl::OkStatus() : fabric->second->Deregister(buffer);
}

void Ports::Ring() const { eventfd_write(bell_.get(), 1); }

void Ports::Silence() const {
  eventfd_t rings = 0;
  eventfd_read(bell_.get(), &rings);
}

void Ports::Adopt(Rank peer, Lane lane, Fd socket) {
  std::unique_lock lock(mutex_);
  adopted_.try_emplace({peer, lane}, std::move(socket));
  lock.unlock();
  Ring();
}

std::vector<LinkProgress> Ports::ReadProgress() const {
  const std::scoped_lock lock(mutex_);
  std::vector<LinkProgress> links;
  links.reserve(ports_.size());
  for (const auto& [key, port] : ports_) {
    const auto& [out, in] = port.sides;
    links.push_back(
        {port.peer, port.lane, out.messages.get(), in.messages.get(), out.awaited, in.awaited});
  }
  return links;
}

TransportKind Ports::TransportTo(Rank peer) const {
  return options_.host_of[peer] == options_.host_of[options_.self] ? options_.within_host
                                                                   : options_.between_hosts;
}

}  // namespace muster::collectives
