// Checks the rules of rounds against everything that the lobbies of a World send.
#pragma once

#include <set>

#include "tests/unit/lobby/world.h"

namespace muster::lobby::simulation {

class Judge {
 public:
  void OnSend(const Process& sender, const Frame& frame);
  // A node has taken its seat, or has had the answer to an agreement.
  void OnSeat(const Process& process);
  void OnAnswer(const Process& process, uint32_t number, bool vote, bool answer);
  // The node has been killed, frozen or cut off, or has left. Only such a node may lose its seat.
  void Excuse(const Process& process) { excused_.insert(process.id); }
  // Call it at the end.
  void CompareAnswers() const;

  // The rounds that have started, oldest first. A job that is founded anew has another run.
  const std::map<uint64_t, std::vector<v1::Lineup>>& runs() const { return runs_; }

 private:
  struct Answer {
    NodeId node;
    bool vote;
    bool answer;
  };

  void OnStart(const v1::Lineup& lineup);
  void CheckSeats(const v1::Lineup& before, const v1::Lineup& after) const;

  std::map<std::tuple<NodeId, uint32_t, uint32_t>, v1::Lineup> proposals_;  // By lobby and version.
  std::map<uint64_t, std::vector<v1::Lineup>> runs_;
  std::map<std::tuple<uint64_t, uint32_t, uint32_t>, std::vector<Answer>>
      answers_;  // By run, round and number.
  std::set<NodeId> excused_;
};

}  // namespace muster::lobby::simulation
