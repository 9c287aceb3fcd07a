// The key-value store of one rendezvous.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "daemon/root/core/effects.h"

namespace muster::root {

class KeyValueStore {
 public:
  static constexpr size_t kMaxKeyBytes = 4096;
  // Keys, values and waiting requests together, each with a fixed overhead.
  static constexpr size_t kMaxBytes = size_t{128} << 20;

  struct Reply {
    uint32_t rank = 0;
    v1::StoreReply message;
    proto::Payload value;  // A store_value frame, or null.
    std::string awaited;   // The key, if this ends a wait in which it was not set.
  };
  using Replies = std::vector<Reply>;

  bool Holds(const std::string& key) const { return values_.contains(key); }
  // Empty for a key that is not set.
  absl::string_view ValueOf(const std::string& key) const;

  // The reply to `request` itself comes last, unless the request waits.
  Replies Handle(uint32_t rank, const v1::StoreRequest& request, Instant now);
  // Makes the present waits for `key` end no later than `deadline`.
  void Hasten(const std::string& key, Instant deadline);
  // Answers the waits whose time is up.
  Replies Expire(Instant now);
  Instant next_wake() const { return deadlines_.empty() ? kNever : deadlines_.begin()->first; }

 private:
  struct Value {
    // Encodes it once for all the replies that are on their way.
    proto::Payload Frame();

    std::string bytes;
    std::weak_ptr<const std::string> frame;
  };
  struct Wait {
    uint32_t rank;
    uint64_t id;
    std::multimap<Instant, std::pair<std::string, uint64_t>>::iterator deadline;
  };
  using Waits = std::map<std::pair<std::string, uint64_t>, Wait>;  // By key, then by arrival.

  void Apply(const v1::StoreRequest& request, Reply& answer, Replies& replies);
  void List(Reply& answer) const;
  void Put(const std::string& key, std::string value, v1::StoreReply& reply, Replies& replies);
  Waits::iterator Finish(Waits::iterator wait, Value* value, Replies& replies);

  std::map<std::string, Value> values_;
  Waits waits_;
  std::multimap<Instant, Waits::key_type> deadlines_;
  uint64_t arrivals_ = 0;
  size_t bytes_ = 0;
};

}  // namespace muster::root
