// The sends and receives whose tag is 0. They match in order, so a send's messages follow each
// other on the link unannounced, and stay in the transport until their receive takes them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <vector>

#include "collectives/links/link_table.h"
#include "collectives/operation.h"
#include "collectives/options.h"
#include "collectives/runtime/completions.h"
#include "collectives/runtime/flow.h"

namespace muster::collectives {

class PlainTransfers {
 public:
  // The references outlive the transfers, which use the links of `lane`.
  PlainTransfers(const EngineOptions& options, LinkTable& links, Completions& completions,
                 Lane lane)
      : options_(options), links_(links), completions_(completions), lane_(lane) {}

  bool empty() const { return busy_.empty(); }
  // The part's peer is another rank, or any source.
  void Add(Operation::Part& part);
  // On kFailed, see LinkTable::error.
  Progress Advance();
  void Clear();

 private:
  struct Transfer {
    Operation::Part* part;
    Flow flow;
    uint64_t number;  // Receives take messages in the order of these.
  };
  struct Wildcard {
    Operation::Part* part;
    uint64_t number;
  };
  struct Peer {
    LinkSlot* slot = nullptr;
    bool busy = false;
    std::deque<Transfer> sends;
    size_t sent = 0;  // How many of the sends wait only for a flush.
    std::deque<Transfer> receives;
    std::vector<Operation::Part*> received;  // They too wait for a flush.
  };

  Peer& Engage(Rank rank, bool tentative);
  Transfer Begin(Operation::Part& part, Peer& peer, uint64_t number);
  Progress Receive(Peer& peer);
  Progress Match(Peer& peer);
  Progress Send(Peer& peer);

  const EngineOptions& options_;
  LinkTable& links_;
  Completions& completions_;
  const Lane lane_;
  std::map<Rank, Peer> peers_;
  std::vector<Peer*> busy_;         // All peers while there is a wildcard.
  std::deque<Wildcard> wildcards_;  // Receives from any source that have none yet.
  uint64_t added_ = 0;
};

}  // namespace muster::collectives
