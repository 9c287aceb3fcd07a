// The observers that report to the root: which ranks each has, and which have answered a poll.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "daemon/observer/core/effects.h"
#include "proto/wire/clock.h"

namespace muster::observer {

class Observers {
 public:
  Observers(uint32_t world_size, Effects& effects) : of_rank_(world_size), effects_(effects) {}

  void Seat(ObserverId observer, uint32_t rank, Instant now);
  void Hear(ObserverId observer, Instant now);
  void Drop(ObserverId observer);
  bool Has(ObserverId observer, uint32_t rank) const {
    return rank < of_rank_.size() && of_rank_[rank] == observer;
  }
  // For how long the rank's observer has not been heard; nothing if the rank has none.
  std::optional<Duration> Silence(uint32_t rank, Instant now) const;

  // A round is prepared with these two, and begun with SendPolls.
  void PollAll();
  v1::Poll& PollFor(uint32_t rank);
  void SendPolls(Instant now);
  // False for a reply that is not to the current round.
  bool TakeReply(ObserverId observer, uint64_t id);
  bool RoundIsOver(Instant now) const { return awaited_.empty() || now >= round_end_; }
  // Whether the rank's observer has answered the latest PollAll.
  bool Answered(uint32_t rank) const;

  void SendTo(uint32_t rank, const v1::ObserverFrame& frame);
  void SendToAll(const v1::ObserverFrame& frame);

 private:
  struct Observer {
    Instant heard;
    uint64_t answered = 0;  // The id of the last poll that it has answered in time.
  };

  std::map<ObserverId, Observer> observers_;
  std::vector<ObserverId> of_rank_;  // 0 for none.
  Effects& effects_;
  std::map<ObserverId, v1::Poll> polls_;
  std::set<ObserverId> awaited_;
  uint64_t round_ = 0;
  uint64_t last_full_round_ = 0;
  Instant round_end_;
};

}  // namespace muster::observer
