#include "tests/unit/lobby/job.h"

#include <iostream>

#include "absl/strings/str_join.h"

namespace muster::lobby::simulation {
namespace {

constexpr uint16_t kContactPort = 7;
constexpr uint32_t kVotesInARound = 3;

}  // namespace

v1::Policy PolicyFor(uint32_t min_size, uint32_t max_size) {
  v1::Policy policy;
  policy.set_job("job");
  policy.set_min_size(min_size);
  policy.set_max_size(max_size);
  policy.set_evict_silent_ms(kSilence.count());
  policy.set_last_call_ms(1500);
  policy.set_timeout_ms(30'000);
  policy.set_max_rounds(1000);
  *policy.add_endpoints() = Entrant{0, "", NameOf(0), kEndpointPort}.place();
  return policy;
}

Job::Job(uint64_t seed, const v1::Policy& policy) : world(seed, policy) {
  world.on_turn = [this](Process& process) { OnTurn(process); };
  world.on_send = [this](const Process& sender, const Frame& frame) {
    judge.OnSend(sender, frame);
    if (!verbose || frame.status().stamp() != 0 || frame.standing().echo() != 0) return;
    std::cout << world.MomentOf(sender).stamp() % 3'600'000 << " " << NameOf(sender.host) << ":"
              << sender.port << " " << frame.ShortDebugString() << "\n";
  };
}

Process& Job::Start(int host) {
  Process& process = world.StartNode(host);
  programs_[process.id].acts = true;
  world.In(process, [&] { process.node->seat().AskForRound(kContactPort); });
  return process;
}

void Job::Leave(Process& process, bool finished) {
  judge.Excuse(process);
  world.In(process,
           [this, &process, finished] { process.node->Leave(finished, world.MomentOf(process)); });
  world.After(Duration(1000), [this, &process] { world.Kill(process); });
}

void Job::Schedule(Process& process, Duration delay, std::function<void()> step) {
  programs_[process.id].acts = true;
  world.After(delay, [this, &process, step = std::move(step)] { world.In(process, step); });
}

void Job::OnTurn(Process& process) {
  if (!process.node) return;
  const View& view = process.node->view();
  if (view.end) {
    world.Kill(process);
    return;
  }
  Program& program = programs_[process.id];
  if (view.round != program.round) {
    judge.OnSeat(process);
    program = {.round = view.round};
  }
  if (program.vote && view.answer) {
    judge.OnAnswer(process, program.votes, *std::exchange(program.vote, std::nullopt),
                   *view.answer);
  }
  if (program.acts || program.vote || view.round == 0) return;
  // A program may well vote once more before it looks at its round.
  if (program.votes < kVotesInARound && (!view.round_end || world.Below(2) == 0)) {
    Schedule(process, Duration(world.Below(100)), [this, &process, &program] {
      program.acts = false;
      ++program.votes;
      process.node->seat().Vote(program.vote.emplace(world.Below(16) != 0));
    });
  } else if (view.round_end || view.waiting != 0) {
    Schedule(process, Duration(world.Below(2) * world.Below(150)),
             [&process] { process.node->seat().AskForRound(kContactPort); });
  }
}

std::vector<Process*> Job::Nodes() {
  std::vector<Process*> nodes;
  for (Process& process : world.processes()) {
    if (process.alive && process.node) nodes.push_back(&process);
  }
  return nodes;
}

std::string Job::Seats() const {
  std::vector<std::string> hosts;
  for (uint32_t seat = 0; !judge.runs().empty() && seat < latest().size(); ++seat) {
    hosts.push_back(MemberAt(latest(), seat).host);
  }
  return absl::StrJoin(hosts, " ");
}

}  // namespace muster::lobby::simulation
