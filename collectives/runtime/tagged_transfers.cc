#include "collectives/runtime/tagged_transfers.h"

#include <algorithm>
#include <type_traits>

#include "absl/strings/str_cat.h"

namespace muster::collectives {
namespace {

// After this many notices Read returns, so that a peer that keeps sending cannot hold the engine.
constexpr int kNoticesPerPass = 32;

// The oldest entry with that tag which satisfies `wanted`, or the end.
template <typename Map, typename Wanted>
auto FindOldest(Map& map, int64_t tag, const Wanted& wanted) {
  for (auto it = map.lower_bound(tag); it != map.end() && it->first == tag; ++it) {
    if (wanted(it->second)) return it;
  }
  return map.end();
}

}  // namespace

void TaggedTransfers::Add(Part& part) {
  const Signature& signature = part.call.signature;
  const int64_t tag = part.call.tag;
  ++open_;
  if (signature.kind == Kind::kSend) {
    Peer& peer = PeerOf(signature.root, /*tentative=*/false);
    part.slot = peer.slot;
    peer.offered.emplace(tag, &part);
    peer.outgoing.push_back(
        {{Notice::kOffer, static_cast<uint32_t>(signature.type), tag, signature.count}});
    return;
  }
  const auto early = FindOldest(early_, tag, [&](const Offer& offer) {
    return signature.root == kAnySource || signature.root == offer.peer->slot->peer;
  });
  if (early != early_.end()) {
    Accept(early_.extract(early).mapped(), part);
    return;
  }
  posted_.emplace(tag, &part);
  if (signature.root != kAnySource) {
    Peer& peer = PeerOf(signature.root, /*tentative=*/true);
    part.slot = peer.slot;
    ++peer.unmatched;
  } else if (wildcards_++ == 0) {
    for (Rank rank = 0; rank < std::ssize(options_.host_of); ++rank) {
      if (rank != options_.self) PeerOf(rank, /*tentative=*/true);
    }
  }
}

TaggedTransfers::Peer& TaggedTransfers::PeerOf(Rank rank, bool tentative) {
  Peer& peer = peers_[rank];
  if (peer.slot == nullptr) peer.slot = &links_.Get(rank, kTaggedLane, tentative);
  return peer;
}

Flow TaggedTransfers::NoticeFlow(const Peer& peer, Kind kind) const {
  static_assert(sizeof(Notice) == 24 && std::has_unique_object_representations_v<Notice>);
  const Signature signature{
      .kind = kind, .type = DataType::kUint8, .root = peer.slot->peer, .count = sizeof(Notice)};
  return {*peer.slot, TransferHeader(options_, signature), sizeof(Notice)};
}

Flow TaggedTransfers::PayloadFlow(const Peer& peer, const Part& part) const {
  return {*peer.slot, TransferHeader(options_, part.call.signature),
          MessageBytes(options_, links_, peer.slot->peer)};
}

void TaggedTransfers::Accept(const Offer& offer, Part& receive) {
  Peer& peer = *offer.peer;
  Signature& signature = receive.call.signature;
  signature.root = peer.slot->peer;
  receive.slot = peer.slot;
  if (offer.notice.count != signature.count ||
      offer.notice.type != static_cast<uint32_t>(signature.type)) {
    disagreement_ = {offer, signature};
    return;
  }
  peer.accepted.push_back(&receive);
  peer.outgoing.push_back({{.word = Notice::kAccept, .tag = offer.notice.tag}});
}

void TaggedTransfers::Clear() {
  posted_.clear();
  early_.clear();
  peers_.clear();
  disagreement_.reset();
  wildcards_ = 0;
  open_ = 0;
}

Progress TaggedTransfers::Advance() {
  Movement movement;
  for (auto& [rank, peer] : peers_) {
    if (!movement.Add(Read(peer)) || !movement.Add(Write(peer)) || !movement.Add(Flush(peer))) {
      return Progress::kFailed;
    }
  }
  if (!disagreement_) return movement.progress();
  const auto& [offer, receive] = *disagreement_;
  Header offered = TransferHeader(options_, receive);
  offered.count = offer.notice.count;
  offered.type = static_cast<DataType>(offer.notice.type);
  return links_.Fail({receive.root,
                      {.kind = Fault::Kind::kMismatch, .received = offered},
                      TransferHeader(options_, receive)});
}

Progress TaggedTransfers::Write(Peer& peer) {
  Movement movement;
  while (!peer.outgoing.empty()) {
    const Outgoing& next = peer.outgoing.front();
    const Progress progress =
        peer.sending ? peer.sending->Send(links_, next.send->call.send, Loan::kAllowed)
                     : NoticeFlow(peer, Kind::kSend).Send(links_, &next.notice, Loan::kNone);
    if (!movement.Add(progress)) return progress;
    if (progress != Progress::kDone) break;
    if (next.send != nullptr && !peer.sending) {
      peer.sending = PayloadFlow(peer, *next.send);
      continue;
    }
    if (next.send != nullptr) peer.unflushed.push_back(next.send);
    peer.sending.reset();
    peer.outgoing.pop_front();
  }
  return movement.progress();
}

Progress TaggedTransfers::Read(Peer& peer) {
  Movement movement;
  for (int notices = 0; notices < kNoticesPerPass; ++notices) {
    // Only a peer that owes an answer is sure to write. Any other may leave without a word.
    const bool owed = !peer.offered.empty() || !peer.accepted.empty();
    if (!owed && peer.unmatched == 0 && wildcards_ == 0) break;
    Progress progress = owed ? Progress::kDone : links_.Peek(*peer.slot);
    if (progress == Progress::kDone) {
      progress = peer.receiving ? peer.receiving->Receive(links_, peer.accepted.front()->call.recv)
                                : NoticeFlow(peer, Kind::kRecv).Receive(links_, &peer.incoming);
    }
    if (!movement.Add(progress)) return progress;
    if (progress != Progress::kDone) break;
    if (peer.receiving) {
      peer.receiving.reset();
      peer.unflushed.push_back(peer.accepted.front());
      peer.accepted.pop_front();
    } else if (OnNotice(peer) == Progress::kFailed) {
      return Progress::kFailed;
    }
  }
  return movement.progress();
}

Progress TaggedTransfers::OnNotice(Peer& peer) {
  const Notice& notice = peer.incoming;
  if (notice.word == Notice::kOffer) return OnOffer({&peer, notice});
  const auto send = FindOldest(peer.offered, notice.tag, [](const Part*) { return true; });
  if (notice.word == Notice::kAccept && send != peer.offered.end()) {
    peer.outgoing.push_back({{.word = Notice::kPayload, .tag = notice.tag}, send->second});
    peer.offered.erase(send);
  } else if (notice.word == Notice::kPayload && !peer.accepted.empty() &&
             peer.accepted.front()->call.tag == notice.tag) {
    peer.receiving = PayloadFlow(peer, *peer.accepted.front());
  } else {
    return links_.Fail({peer.slot->peer, {.what = "a notice about a tagged transfer fits none"}});
  }
  return Progress::kDone;
}

Progress TaggedTransfers::OnOffer(const Offer& offer) {
  const auto posted = FindOldest(posted_, offer.notice.tag, [&](const Part* receive) {
    return receive->slot == nullptr || receive->slot == offer.peer->slot;
  });
  if (posted != posted_.end()) {
    --(posted->second->slot == nullptr ? wildcards_ : offer.peer->unmatched);
    Accept(offer, *posted_.extract(posted).mapped());
  } else if (early_.size() < kMostEarlyOffers) {
    early_.emplace(offer.notice.tag, offer);
  } else {
    return links_.Fail(
        {.error = {.kind = Fault::Kind::kResource,
                   .what = absl::StrCat("more than ", kMostEarlyOffers,
                                        " tagged sends wait for a receive of this rank"),
                   .advice = "wait for some sends before starting more"}});
  }
  return Progress::kDone;
}

// Every payload on the link has been accepted, so this flush waits for no call of the peer's user.
Progress TaggedTransfers::Flush(Peer& peer) {
  if (peer.unflushed.empty()) return Progress::kBlocked;
  const Progress progress = links_.Flush(*peer.slot);
  if (progress != Progress::kDone) return progress;
  for (Part* part : peer.unflushed) completions_.FinishTransfer(*part);
  open_ -= peer.unflushed.size();
  peer.unflushed.clear();
  return Progress::kMoved;
}

}  // namespace muster::collectives
