#include "collectives/runtime/agenda.h"

#include <cstring>

namespace muster::collectives {

void Agenda::Add(Operation& operation) {
  operation.transfers = 0;
  for (const Operation::Part& part : operation.parts) {
    if (IsPointToPoint(part.call.signature.kind)) ++operation.transfers;
  }
  operation.collectives = operation.parts.size() - operation.transfers;
  if (operation.collectives != 0) collectives_.Add(operation);
  if (operation.transfers != 0) AddTransfers(operation);
  if (operation.parts.empty()) completions_.Review(operation);
}

void Agenda::AddTransfers(Operation& operation) {
  const OwnTransfers own = OwnTransfersOf(operation, options_.self);
  for (size_t i = 0; i < own.sends.size(); ++i) {
    const size_t bytes = BytesOf(*own.sends[i]);
    if (bytes != 0) std::memmove(own.receives[i]->recv, own.sends[i]->send, bytes);
  }
  for (Operation::Part& part : operation.parts) {
    if (!IsPointToPoint(part.call.signature.kind)) continue;
    part.operation = &operation;
    if (part.call.signature.root == options_.self) {
      completions_.FinishTransfer(part);
    } else if (part.call.tag == 0) {
      plain_.Add(part);
    } else {
      tagged_.Add(part);
    }
  }
}

void Agenda::AddGreetings(Operation& operation) {
  greetings_.emplace(options_, links_, completions_, kCollectiveLane);
  operation.transfers = operation.parts.size();
  for (Operation::Part& part : operation.parts) {
    part.operation = &operation;
    greetings_->Add(part);
  }
  completions_.Review(operation);
}

void Agenda::Await(std::span<Operation* const> operations) {
  awaited_.clear();
  for (Operation* operation : operations) awaited_.push_back(operation);
  if (!awaited_.empty()) return;
  links_.WithdrawWaits();
  if (std::exchange(shown_, std::nullopt)) recorder_.Leave();
}

void Agenda::Clear() {
  collectives_.Clear();
  plain_.Clear();
  tagged_.Clear();
  greetings_.reset();
  awaited_.clear();
  finished().clear();
}

Progress Agenda::Advance() {
  links_.BeginPass();
  MarkWaits();
  Movement movement;
  if (!collectives_.empty() && !movement.Add(collectives_.Advance())) return Progress::kFailed;
  if ((!plain_.empty() || !tagged_.empty() || greetings_) && !AdvanceTransfers(movement)) {
    return Progress::kFailed;
  }
  return finished().empty() ? movement.progress() : Progress::kDone;
}

bool Agenda::AdvanceTransfers(Movement& movement) {
  if (greetings_) {
    if (!movement.Add(greetings_->Advance())) return false;
    if (greetings_->empty()) greetings_.reset();
  }
  return movement.Add(plain_.Advance()) && (tagged_.empty() || movement.Add(tagged_.Advance()));
}

// Tells the links and the flight record what threads wait for.
void Agenda::MarkWaits() {
  bool collective = false;
  const Call* transfer = nullptr;
  for (Operation* operation : awaited_) {
    collective = collective || operation->collectives != 0;
    const Call* first = operation->transfers != 0 ? MarkTransfers(*operation) : nullptr;
    if (transfer == nullptr) transfer = first;
  }
  if (collective) {
    links_.AwaitCollectives();
    Show(collectives_.current(), 0);
  } else if (transfer != nullptr) {
    Show(transfer->signature, transfer->tag);
  }
}

// Returns the operation's first unfinished transfer. A receive from any source awaits no link,
// because no one peer is bound to send.
const Call* Agenda::MarkTransfers(Operation& operation) {
  const Call* first = nullptr;
  for (const Operation::Part& part : operation.parts) {
    const Kind kind = part.call.signature.kind;
    if (part.finished || !IsPointToPoint(kind)) continue;
    if (first == nullptr) first = &part.call;
    if (part.slot == nullptr) continue;
    // A tagged transfer has notices in both directions.
    if (kind == Kind::kSend || part.call.tag != 0) links_.Await(*part.slot, Direction::kSend);
    if (kind == Kind::kRecv || part.call.tag != 0) links_.Await(*part.slot, Direction::kRecv);
  }
  return first;
}

void Agenda::Show(const Signature& signature, int64_t tag) {
  if (shown_ && shown_->first == signature && shown_->second == tag) return;
  shown_ = {signature, tag};
  recorder_.SetCurrent(signature, tag);
}

}  // namespace muster::collectives
