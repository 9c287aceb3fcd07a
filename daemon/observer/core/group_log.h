// One rank's calls in one group: their numbers, and the latest collectives.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "proto/observer.pb.h"

namespace muster::observer {

// A call's description, which all calls that repeat it share.
struct Shape {
  v1::CallShape message;
  uint64_t signature;
};

class GroupLog {
 public:
  static constexpr size_t kRemembered = 16384;

  GroupLog(uint64_t id, v1::JournalEvent::Group group) : id_(id), group_(std::move(group)) {}

  uint64_t id() const { return id_; }
  const v1::JournalEvent::Group& group() const { return group_; }
  // The rank at that position; -1 if there is none, or the group has no list of ranks.
  int32_t RankAt(int32_t position) const;

  // Returns the call's ObservedCall::sequence.
  uint64_t Enter(const std::shared_ptr<const Shape>& shape);

  v1::RankSnapshot::Group Snapshot() const;
  // Nothing if the rank has not entered that collective, or it is forgotten.
  std::optional<uint64_t> DigestAfter(uint64_t sequence) const;
  v1::PollReply::History History(uint64_t first, uint64_t last) const;

 private:
  struct Collective {
    std::shared_ptr<const Shape> shape;
    uint64_t digest;  // Of this collective and all before it.
  };

  uint64_t oldest() const { return entered_ - collectives_.size() + 1; }

  const uint64_t id_;
  const v1::JournalEvent::Group group_;
  uint64_t entered_ = 0;
  std::deque<Collective> collectives_;
  std::map<std::pair<v1::CallShape::Kind, int32_t>, uint64_t> transfers_;  // By kind and peer.
};

}  // namespace muster::observer
