// A World whose nodes run a program: it takes its seats, makes some agreements, and asks for a new
// round when its own is over or a newcomer waits.
#pragma once

#include "tests/unit/lobby/judge.h"

namespace muster::lobby::simulation {

inline constexpr Duration kSilence{2000};

v1::Policy PolicyFor(uint32_t min_size, uint32_t max_size);

class Job {
 public:
  Job(uint64_t seed, const v1::Policy& policy);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  Process& Start(int host);
  // The program of this node never asks for another round.
  void Hang(const Process& process) { programs_[process.id].acts = true; }
  void Leave(Process& process, bool finished);
  // Those that live and have not given the job up.
  std::vector<Process*> Nodes();
  // The hosts of the latest round's seats, such as "n0 n3 n2".
  std::string Seats() const;
  const v1::Lineup& latest() const { return judge.runs().begin()->second.back(); }

  World world;
  Judge judge;
  bool verbose = false;

 private:
  struct Program {
    uint32_t round = 0;
    uint32_t votes = 0;
    std::optional<bool> vote;  // The one that is open.
    bool acts = false;         // A step is scheduled, or the node waits for a round.
  };

  void OnTurn(Process& process);
  void Schedule(Process& process, Duration delay, std::function<void()> step);

  std::map<NodeId, Program> programs_;
};

}  // namespace muster::lobby::simulation
