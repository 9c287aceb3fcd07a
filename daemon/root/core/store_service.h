// Serves a job's KeyValueStore over connections that break, and at a root that restarts. A write
// that comes again is carried out once. After a restart the values are gone, and a request that
// would have depended on one of them is refused, so that no counter starts again unnoticed.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "daemon/root/core/key_value_store.h"

namespace muster::root {

class StoreService {
 public:
  using Replies = KeyValueStore::Replies;

  // The job was running before this root knew of it. Requests are held until all its `ranks` have
  // said which keys they had written, or have had their time to.
  void OnRestart(uint32_t ranks, Instant now);
  void OnKeys(uint32_t rank, const v1::StoreKeys& keys);
  Replies Handle(uint32_t rank, const v1::StoreRequest& request, Instant now);

  // Answers the held requests once that can be done, and the waits whose time is up.
  Replies Advance(Instant now);
  Instant next_wake() const;

 private:
  struct Held {
    uint32_t rank;
    v1::StoreRequest request;
  };

  bool all_reported() const { return reported_.size() >= awaited_ranks_; }
  // Whether the answer to `request` may depend on a value that was lost.
  bool NeedsLostValue(const v1::StoreRequest& request) const;
  Replies Serve(uint32_t rank, const v1::StoreRequest& request, Instant now);

  KeyValueStore store_;
  // By rank and id: the replies to the writes that the rank may send again.
  std::map<uint32_t, std::map<uint64_t, v1::StoreReply>> done_;

  uint32_t awaited_ranks_ = 0;  // 0 unless the root has restarted.
  std::set<uint32_t> reported_;
  std::set<std::string> lost_keys_;
  std::vector<std::string> newly_lost_;  // Those of lost_keys_ that Advance has yet to see.
  bool overflowed_ = false;              // lost_keys_ is incomplete.
  std::vector<Held> held_;
  Instant hold_until_ = kNever;
  size_t recovery_bytes_ = 0;  // Of lost_keys_ and held_.
};

}  // namespace muster::root
