// A lobby's latest round: who has lost a seat in it, whether it is over, and what follows it.
#pragma once

#include <map>

#include "daemon/lobby/core/members.h"

namespace muster::lobby {

// The values of v1::SeatChange::why.
namespace why {
inline constexpr char kExited[] = "exited";
inline constexpr char kSilent[] = "silent";
inline constexpr char kHung[] = "hung";
inline constexpr char kLate[] = "late";
inline constexpr char kLeft[] = "left";
inline constexpr char kBenched[] = "benched";
}  // namespace why

class Round {
 public:
  // Before the first round, `lineup` has only the run and the start of the history.
  Round(v1::Lineup lineup, const Members& members, const Guests& guests, const Moment& now);

  // Takes the seats of the dead, the silent and the hung, notes who asks for another round, and
  // decides agreements.
  void Review(const Moment& now);
  // Takes the seats of those that have not asked for another round.
  void DropTheLate(const Moment& now);

  // The round is over, and every node that keeps its seat waits for the next.
  bool settled() const;
  // The nodes that wait for a round and have no seat, in the order of their arrival.
  std::vector<const Guest*> Spares() const;
  // The next round's seats, and the history with that round's entry, which lacks the lobby.
  struct Plan {
    std::vector<const Entrant*> seats;
    v1::History history;
  };
  Plan PlanNext(uint32_t max_size, const Moment& now) const;

  const v1::Lineup& lineup() const { return lineup_; }
  // By seat.
  const std::map<uint32_t, const char*>& lost() const { return lost_; }
  bool over() const { return over_since_ != kNever; }
  Instant over_since() const { return over_since_; }
  const v1::RoundEnd& end() const { return end_; }
  const v1::Decisions& decisions() const { return decisions_; }
  // Whether the node in that seat waits for the next round.
  bool Waits(uint32_t seat) const;

 private:
  void Lose(uint32_t seat, const char* why, const Moment& now);
  void DropDissenters(const Moment& now);
  std::string Describe(uint32_t seat) const;

  const v1::Lineup lineup_;
  const Members& members_;
  const Guests& guests_;
  std::map<uint32_t, const char*> lost_;
  Instant over_since_ = kNever;
  v1::RoundEnd end_;
  v1::Decisions decisions_;
};

}  // namespace muster::lobby
