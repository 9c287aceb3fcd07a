#include "daemon/observer/core/observers.h"

#include "daemon/observer/core/times.h"

namespace muster::observer {

void Observers::Seat(ObserverId observer, uint32_t rank, Instant now) {
  of_rank_[rank] = observer;
  observers_[observer].heard = now;
}

void Observers::Hear(ObserverId observer, Instant now) {
  if (const auto found = observers_.find(observer); found != observers_.end()) {
    found->second.heard = now;
  }
}

void Observers::Drop(ObserverId observer) {
  observers_.erase(observer);
  awaited_.erase(observer);
}

std::optional<Duration> Observers::Silence(uint32_t rank, Instant now) const {
  const auto found = observers_.find(of_rank_[rank]);
  if (found == observers_.end()) return std::nullopt;
  return Between(found->second.heard, now);
}

void Observers::PollAll() {
  for (const auto& [id, observer] : observers_) polls_[id];
  last_full_round_ = round_ + 1;
}

v1::Poll& Observers::PollFor(uint32_t rank) { return polls_[of_rank_[rank]]; }

void Observers::SendPolls(Instant now) {
  ++round_;
  round_end_ = now + PollRound(of_rank_.size());
  awaited_.clear();
  for (auto& [id, poll] : std::exchange(polls_, {})) {
    const auto observer = observers_.find(id);
    if (observer == observers_.end()) continue;
    if (round_ != last_full_round_ && observer->second.answered < last_full_round_) continue;
    poll.set_id(round_);
    *effects_.sends.emplace_back(id, v1::ObserverFrame()).second.mutable_poll() = std::move(poll);
    if (now - observer->second.heard < timeouts::kSilence) awaited_.insert(id);
  }
}

bool Observers::TakeReply(ObserverId observer, uint64_t id) {
  const auto found = observers_.find(observer);
  if (id != round_ || found == observers_.end()) return false;
  found->second.answered = id;
  awaited_.erase(observer);
  return true;
}

bool Observers::Answered(uint32_t rank) const {
  const auto found = observers_.find(of_rank_[rank]);
  return found != observers_.end() && found->second.answered >= last_full_round_;
}

void Observers::SendTo(uint32_t rank, const v1::ObserverFrame& frame) {
  if (observers_.contains(of_rank_[rank])) effects_.sends.emplace_back(of_rank_[rank], frame);
}

void Observers::SendToAll(const v1::ObserverFrame& frame) {
  for (const auto& [id, observer] : observers_) effects_.sends.emplace_back(id, frame);
}

}  // namespace muster::observer
