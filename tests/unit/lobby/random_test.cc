// Each seed is one job with a few faults, many of which strike while it recovers from the last.

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <iostream>

#include "tests/unit/lobby/job.h"

namespace muster::lobby::simulation {
namespace {

using namespace std::chrono_literals;

constexpr uint32_t kHosts = 8;

uint64_t FromEnvironment(const char* name, uint64_t otherwise) {
  const char* text = std::getenv(name);
  return text == nullptr ? otherwise : std::stoull(text);
}

class Scenario {
 public:
  Scenario(uint64_t seed, bool verbose)
      : max_size_(1 + seed % 6),
        min_size_(1 + seed / 6 % max_size_),
        job_(seed, PolicyFor(min_size_, max_size_)) {
    job_.verbose = verbose;
  }

  void Run() {
    if (world_.Below(5) == 0) world_.StartDaemon();
    const uint32_t nodes = max_size_ + world_.Below(3);
    for (uint32_t host = 0; host < nodes; ++host) job_.Start(static_cast<int>(host));
    world_.Run(Duration(world_.Below(4) == 0 ? world_.Below(10) : 200));
    for (uint32_t faults = 1 + world_.Below(6); faults > 0; --faults) {
      Strike();
      const std::array<uint32_t, 6> spans = {1, 5, 20, 200, 200, 3000};
      // Some faults come just as a silence reaches its limit.
      const Duration start = world_.Below(5) == 0 ? kSilence - 300ms : 0ms;
      world_.Run(start +
                 Duration(world_.Below(start == 0ms ? spans[world_.Below(spans.size())] : 600)));
    }
    world_.Partition(0);
    for (Process& process : world_.processes()) world_.Thaw(process);
    for (int tries = 0; tries < 20 && !HasSettled(); ++tries) world_.Run(500ms);
    if (MustRecover()) {
      EXPECT_TRUE(HasSettled()) << "the job has not recovered";
    }
    job_.judge.CompareAnswers();
  }

 private:
  void Strike() {
    std::vector<Process*> alive;
    for (Process& process : world_.processes()) {
      if (process.alive) alive.push_back(&process);
    }
    if (alive.empty()) return;
    const auto keeps_lobby = [](Process* process) {
      return !process->node || process->node->lobby() != nullptr;
    };
    const auto lobby = std::ranges::find_if(alive, keeps_lobby);
    Process& victim =
        lobby != alive.end() && world_.Below(3) == 0 ? **lobby : *alive[world_.Below(alive.size())];
    const uint32_t kind = world_.Below(12);
    if (job_.verbose)
      std::cout << "fault " << kind << " at " << NameOf(victim.host) << ":" << victim.port << "\n";
    if (kind < 3) {
      job_.judge.Excuse(victim);
      world_.Kill(victim);
    } else if (kind == 3 && victim.node) {
      job_.Leave(victim, /*finished=*/false);
    } else if (kind < 6) {
      disturbed_ = true;
      job_.judge.Excuse(victim);
      world_.Freeze(victim);
      world_.After(Duration(world_.Below(6000)), [this, &victim] { world_.Thaw(victim); });
    } else if (kind < 8) {
      disturbed_ = partitioned_ = true;
      for (const Process* process : alive) job_.judge.Excuse(*process);
      world_.Partition(world_.Below(3) == 0 ? 0 : world_.Below(1 << kHosts));
    } else if (kind == 8) {
      world_.ResetConnections(victim);
    } else if (kind == 9) {
      KillASide(victim);
    } else {
      const Process& newcomer =
          job_.Start(world_.Below(2) == 0 ? 0 : static_cast<int>(world_.Below(kHosts)));
      if (partitioned_) job_.judge.Excuse(newcomer);
    }
  }

  // The nodes that had seats beside the victim die at once, and spares that came later do not.
  void KillASide(const Process& victim) {
    for (Process* process : job_.Nodes()) {
      if (process == &victim || process->host >= static_cast<int>(max_size_) ||
          world_.Below(4) == 0)
        continue;
      job_.judge.Excuse(*process);
      world_.Kill(*process);
    }
  }

  // The living nodes that know the job. A newcomer whose endpoint is gone does not.
  std::vector<const Node*> Insiders() {
    std::vector<const Node*> nodes;
    for (const Process* process : job_.Nodes()) {
      if (process->node->seat().lineup().run() == job_.judge.runs().begin()->first)
        nodes.push_back(&*process->node);
    }
    return nodes;
  }

  bool HasSettled() {
    if (job_.judge.runs().size() != 1) return true;
    const std::vector<const Node*> nodes = Insiders();
    const auto is_seated = [&](const Node* node) {
      return node->view().round == job_.latest().round() && !node->view().round_end &&
             !node->seat().waits();
    };
    const size_t seated = std::ranges::count_if(nodes, is_seated);
    return nodes.size() < min_size_ ||
           (seated == job_.latest().size() && seated == std::min<size_t>(nodes.size(), max_size_));
  }

  // With a member left, the job must go on. It need not if most of a round that may have started
  // has died while nobody could witness that.
  bool MustRecover() {
    if (job_.judge.runs().size() != 1) return false;
    const std::vector<Process*> nodes = job_.Nodes();
    return std::ranges::all_of(Insiders(), [&](const Node* node) {
      const v1::Lineup& lineup = node->seat().lineup();
      return std::ranges::all_of(ElectoratesOf(lineup), [&](const Electorate& electorate) {
        const size_t living = std::ranges::count_if(electorate, [&](uint32_t member) {
          return std::ranges::count(nodes, lineup.ids(static_cast<int>(member)), &Process::id) != 0;
        });
        return disturbed_ ? 2 * living >= electorate.size() : living > 0;
      });
    });
  }

  const uint32_t max_size_;
  const uint32_t min_size_;
  Job job_;
  World& world_ = job_.world;
  bool disturbed_ = false;
  bool partitioned_ = false;
};

TEST(RandomFaults, NeverGiveTwoLiveRoundsOrLoseASeat) {
  const bool replays = std::getenv("MUSTERTEST_SEED") != nullptr;
  const uint64_t first =
      FromEnvironment("MUSTERTEST_SEED", FromEnvironment("MUSTERTEST_FIRST_SEED", 0));
  const uint64_t count = replays ? 1 : FromEnvironment("MUSTERTEST_SEEDS", 10'000);
  for (uint64_t seed = first; seed < first + count; ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    Scenario(seed, replays).Run();
  }
}

}  // namespace
}  // namespace muster::lobby::simulation
