#include "daemon/observer/core/group_log.h"

#include <algorithm>

#include "daemon/observer/core/calls.h"
#include "proto/report/rank_set.h"

namespace muster::observer {

int32_t GroupLog::RankAt(int32_t position) const {
  return position >= 0 && position < group_.ranks_size() ? group_.ranks(position) : -1;
}

uint64_t GroupLog::Enter(const std::shared_ptr<const Shape>& shape) {
  const v1::CallShape& call = shape->message;
  if (IsTransfer(call)) return ++transfers_[{call.kind(), call.peer()}];
  const uint64_t before = collectives_.empty() ? 0 : collectives_.back().digest;
  if (collectives_.size() == kRemembered) collectives_.pop_front();
  collectives_.push_back({shape, Mix(before, shape->signature)});
  return ++entered_;
}

v1::RankSnapshot::Group GroupLog::Snapshot() const {
  v1::RankSnapshot::Group snapshot;
  snapshot.set_id(id_);
  snapshot.set_size(group_.size());
  snapshot.set_position(group_.position());
  snapshot.set_entered(entered_);
  snapshot.set_digest(DigestAfter(entered_).value_or(0));
  snapshot.set_blind(group_.blind());
  return snapshot;
}

std::optional<uint64_t> GroupLog::DigestAfter(uint64_t sequence) const {
  if (sequence < oldest() || sequence > entered_) return std::nullopt;
  return collectives_[sequence - oldest()].digest;
}

v1::PollReply::History GroupLog::History(uint64_t first, uint64_t last) const {
  v1::PollReply::History history;
  history.set_group(id_);
  history.set_group_name(group_.name());
  history.set_members(
      proto::RankSet::Of({group_.ranks().begin(), group_.ranks().end()}).ToString());
  history.set_first(std::max(first, oldest()));
  std::map<const Shape*, uint32_t> indexes;
  for (uint64_t sequence = history.first(); sequence <= std::min(last, entered_); ++sequence) {
    const Shape& shape = *collectives_[sequence - oldest()].shape;
    const auto [index, added] = indexes.try_emplace(&shape, indexes.size());
    if (added) *history.add_shapes() = shape.message;
    history.add_calls(index->second);
  }
  return history;
}

}  // namespace muster::observer
