#include "collectives/runtime/plain_transfers.h"

#include <algorithm>
#include <utility>

namespace muster::collectives {

void PlainTransfers::Add(Operation::Part& part) {
  const Signature& signature = part.call.signature;
  const bool sends = signature.kind == Kind::kSend;
  if (signature.root != kAnySource) {
    Peer& peer = Engage(signature.root, /*tentative=*/!sends);
    (sends ? peer.sends : peer.receives).push_back(Begin(part, peer, ++added_));
    return;
  }
  for (Rank rank = 0; wildcards_.empty() && rank < std::ssize(options_.host_of); ++rank) {
    if (rank != options_.self) Engage(rank, /*tentative=*/true);
  }
  wildcards_.push_back({&part, ++added_});
}

PlainTransfers::Peer& PlainTransfers::Engage(Rank rank, bool tentative) {
  Peer& peer = peers_[rank];
  if (peer.slot == nullptr) peer.slot = &links_.Get(rank, lane_, tentative);
  if (!std::exchange(peer.busy, true)) busy_.push_back(&peer);
  return peer;
}

PlainTransfers::Transfer PlainTransfers::Begin(Operation::Part& part, Peer& peer, uint64_t number) {
  part.slot = peer.slot;
  part.call.signature.root = peer.slot->peer;
  return {&part,
          Flow(*peer.slot, TransferHeader(options_, part.call.signature),
               MessageBytes(options_, links_, peer.slot->peer)),
          number};
}

void PlainTransfers::Clear() {
  peers_.clear();
  busy_.clear();
  wildcards_.clear();
}

Progress PlainTransfers::Advance() {
  Movement movement;
  const size_t wildcards = wildcards_.size();
  for (Peer* peer : busy_) {
    if (!movement.Add(Send(*peer)) || !movement.Add(Receive(*peer))) return Progress::kFailed;
  }
  // A peer that always has a message must not take every wildcard.
  if (wildcards_.size() != wildcards) std::ranges::rotate(busy_, busy_.begin() + 1);
  std::erase_if(busy_, [&](Peer* peer) {
    peer->busy = !wildcards_.empty() || !peer->sends.empty() || !peer->receives.empty() ||
                 !peer->received.empty();
    return !peer->busy;
  });
  return movement.progress();
}

// A flush waits for everything that has been sent on the link, and on a fabric that waits for the
// receives. So the sends of a later operation are held back until the earlier one has its flush.
Progress PlainTransfers::Send(Peer& peer) {
  Movement movement;
  while (peer.sent < peer.sends.size() &&
         peer.sends[peer.sent].part->operation == peer.sends.front().part->operation) {
    Transfer& send = peer.sends[peer.sent];
    const Progress progress = send.flow.Send(links_, send.part->call.send, Loan::kAllowed);
    if (!movement.Add(progress)) return progress;
    if (progress != Progress::kDone) return movement.progress();
    ++peer.sent;
  }
  if (peer.sent == 0) return Progress::kBlocked;
  const Progress flushed = links_.Flush(*peer.slot);
  if (!movement.Add(flushed)) return flushed;
  for (; flushed == Progress::kDone && peer.sent > 0; --peer.sent) {
    completions_.FinishTransfer(*peer.sends.front().part);
    peer.sends.pop_front();
  }
  return movement.progress();
}

Progress PlainTransfers::Receive(Peer& peer) {
  Movement movement;
  Progress progress = Progress::kDone;
  while (progress == Progress::kDone && (!peer.receives.empty() || !wildcards_.empty())) {
    progress = Match(peer);
    if (progress == Progress::kDone) {
      Transfer& receive = peer.receives.front();
      progress = receive.flow.Receive(links_, receive.part->call.recv);
    }
    if (!movement.Add(progress)) return progress;
    if (progress != Progress::kDone) break;
    peer.received.push_back(peer.receives.front().part);
    peer.receives.pop_front();
    if (!wildcards_.empty()) break;  // The other peers get their turn.
  }
  if (peer.received.empty()) return movement.progress();
  // An open send may wait for long, and the flush that it ends with serves the receives too.
  const Progress flushed = peer.sends.empty() ? links_.Flush(*peer.slot) : Progress::kDone;
  if (!movement.Add(flushed)) return flushed;
  if (flushed == Progress::kDone) {
    for (Operation::Part* part : peer.received) completions_.FinishTransfer(*part);
    peer.received.clear();
  }
  return movement.progress();
}

// Done if the first of the peer's receives is to read the link now. That may be a wildcard, which
// is then put there.
Progress PlainTransfers::Match(Peer& peer) {
  const bool wildcard_first =
      !wildcards_.empty() &&
      (peer.receives.empty() || wildcards_.front().number < peer.receives.front().number);
  if (!wildcard_first &&
      (peer.receives.front().flow.done() != 0 || links_.IsAwaited(*peer.slot, Direction::kRecv))) {
    return Progress::kDone;
  }
  const Progress arrival = links_.Peek(*peer.slot);
  if (arrival == Progress::kDone && wildcard_first) {
    peer.receives.push_front(Begin(*wildcards_.front().part, peer, wildcards_.front().number));
    wildcards_.pop_front();
  }
  return arrival;
}

}  // namespace muster::collectives
