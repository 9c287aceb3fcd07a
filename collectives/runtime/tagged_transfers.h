// The sends and receives whose tag is not 0, which match in any order. A sender first offers its
// message, and sends the payload once the receiver has accepted the offer. So a message that comes
// before its receive costs the receiver only the offer, and holds up no other.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "collectives/links/link_table.h"
#include "collectives/operation.h"
#include "collectives/options.h"
#include "collectives/runtime/completions.h"
#include "collectives/runtime/flow.h"

namespace muster::collectives {

class TaggedTransfers {
 public:
  // The offers that may wait for their receives at one rank, from all peers together.
  static constexpr size_t kMostEarlyOffers = size_t{1} << 18;

  // The references outlive the transfers.
  TaggedTransfers(const EngineOptions& options, LinkTable& links, Completions& completions)
      : options_(options), links_(links), completions_(completions) {}

  bool empty() const { return open_ == 0; }
  // The part's peer is another rank, or any source.
  void Add(Operation::Part& part);
  // On kFailed, see LinkTable::error.
  Progress Advance();
  void Clear();

 private:
  using Part = Operation::Part;

  // Travels as these bytes. Sends of one tag keep their order, so the tag is enough to name one.
  struct Notice {
    enum Word : uint32_t { kOffer, kAccept, kPayload };  // A payload's messages follow its notice.
    Word word = kOffer;
    uint32_t type = 0;
    int64_t tag = 0;
    uint64_t count = 0;
  };
  struct Outgoing {
    Notice notice;
    Part* send = nullptr;  // For kPayload.
  };
  struct Peer {
    LinkSlot* slot = nullptr;
    std::deque<Outgoing> outgoing;
    std::optional<Flow> sending;            // The payload of the first of `outgoing`.
    std::multimap<int64_t, Part*> offered;  // Sends, by tag.
    size_t unmatched = 0;                   // Receives in `posted_` that name this peer.
    std::deque<Part*> accepted;             // Receives, in the order in which their payloads come.
    Notice incoming;
    std::optional<Flow> receiving;  // The payload of the first of `accepted`.
    std::vector<Part*> unflushed;
  };
  struct Offer {
    Peer* peer;
    Notice notice;
  };
  // An offer that differs from the receive that it matches.
  struct Disagreement {
    Offer offer;
    Signature receive;
  };

  Peer& PeerOf(Rank rank, bool tentative);
  Flow NoticeFlow(const Peer& peer, Kind kind) const;
  Flow PayloadFlow(const Peer& peer, const Part& part) const;
  void Accept(const Offer& offer, Part& receive);
  Progress Write(Peer& peer);
  Progress Read(Peer& peer);
  Progress OnNotice(Peer& peer);
  Progress OnOffer(const Offer& offer);
  Progress Flush(Peer& peer);

  const EngineOptions& options_;
  LinkTable& links_;
  Completions& completions_;
  std::map<Rank, Peer> peers_;
  // Both by tag, and within a tag from the oldest on.
  std::multimap<int64_t, Part*> posted_;  // Receives that have no offer yet.
  std::multimap<int64_t, Offer> early_;   // Offers that have no receive yet.
  size_t wildcards_ = 0;                  // Those in `posted_` that take any source.
  size_t open_ = 0;
  std::optional<Disagreement> disagreement_;
};

}  // namespace muster::collectives
