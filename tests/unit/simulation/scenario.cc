#include "tests/unit/simulation/scenario.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace muster::simulation {
namespace {

using namespace std::chrono_literals;
using Kind = Fault::Kind;

std::vector<Step> DrawProgram(Network& network) {
  std::vector<Step> program = {Step::kInit, Step::kCallWorld};
  for (uint32_t children = network.Below(3); children > 0; --children) {
    program.insert(program.end(),
                   {network.OneIn(2) ? Step::kSplit : Step::kSubgroup, Step::kCallChild});
    if (network.OneIn(4)) program.push_back(Step::kAbortChild);
    program.insert(program.end(), {Step::kDestroyChild, Step::kCallWorld});
  }
  program.push_back(Step::kFinish);
  return program;
}

Fault DrawFault(Network& network, const Scenario& scenario, Kind kind, uint32_t rank) {
  const std::vector<Step>& program = scenario.program;
  Fault fault{kind, rank, network.Below(program.size())};
  // An init takes long enough to be hit in each of its phases.
  fault.delay = network.UpTo(fault.step == 0 && network.OneIn(2) ? 150ms : 25ms);
  fault.duration = kind == Kind::kFreeze && network.OneIn(2) ? 1h : network.UpTo(9s);
  while (kind == Kind::kWrongCall && program[fault.step] != Step::kCallWorld &&
         program[fault.step] != Step::kCallChild) {
    fault.step = network.Below(program.size());
  }
  return fault;
}

}  // namespace

Scenario::Scenario(Network& network)
    : size(1 + network.Below(6)),
      hosted(network.OneIn(2)),
      relays(network.OneIn(2)),
      destroys(network.OneIn(2)),
      program(DrawProgram(network)) {
  if (!network.OneIn(5)) {
    const Kind kind = network.OneIn(3) ? Kind::kKill : static_cast<Kind>(network.Below(9));
    const Fault first = faults.emplace_back(DrawFault(network, *this, kind, network.Below(size)));
    shrinks = kind == Kind::kKill && size > 1 && network.OneIn(2);
    const uint32_t other = network.Below(size);
    if (other != first.rank && kind >= Kind::kKill && network.OneIn(3)) {
      // Two laggards in the same step are often in different halves.
      Fault& second = faults.emplace_back(
          DrawFault(network, *this, kind == Kind::kLag ? kind : Kind::kKill, other));
      if (kind == Kind::kLag) second.step = first.step;
      if (shrinks) second.step = program.size() + network.Below(2);
    }
  }
  for (uint32_t count = network.OneIn(2) ? 0 : 1 + network.Below(2); count > 0; --count) {
    const auto kind = static_cast<Disturbance::Kind>(network.Below(6));
    const bool possible = kind == Disturbance::Kind::kReset ||
                          kind >= Disturbance::Kind::kSuspendJob ||
                          (kind == Disturbance::Kind::kRestartRoot ? hosted : relays);
    if (possible) disturbances.push_back({kind, network.UpTo(network.OneIn(4) ? 5s : 400ms)});
  }
  if (hosted && !shrinks && disturbances.empty() && network.OneIn(2)) {
    disturbances.push_back(
        {network.OneIn(2) ? Disturbance::Kind::kKillRoot : Disturbance::Kind::kFreezeRoot,
         network.UpTo(network.OneIn(4) ? 3s : 200ms)});
    return;
  }
  // A suspended rank cannot mend its way to the root, and a daemon cannot know why it does not.
  const auto suspends = [](const Disturbance& d) {
    return d.kind >= Disturbance::Kind::kSuspendJob;
  };
  if (std::ranges::any_of(disturbances, suspends)) {
    std::erase_if(disturbances, [](const Disturbance& d) {
      return d.kind == Disturbance::Kind::kReset || d.kind == Disturbance::Kind::kFreezeRelay;
    });
  }
}

const Fault* Scenario::Find(uint32_t rank, Kind kind) const {
  const auto found = std::ranges::find_if(
      faults, [&](const Fault& f) { return f.rank == rank && f.kind == kind; });
  return found == faults.end() ? nullptr : &*found;
}

bool Scenario::IsFaulty(uint32_t rank) const {
  return std::ranges::count(faults, rank, &Fault::rank) != 0;
}

const char* NameOf(Step step) {
  constexpr const char* kNames[] = {"init",  "call",    "split",  "subgroup", "child-call",
                                    "abort", "destroy", "shrink", "finish"};
  return kNames[static_cast<int>(step)];
}

std::string Scenario::ToString() const {
  constexpr const char* kFaults[] = {"absent", "late",   "twin", "wrong size", "kill",
                                     "exit",   "freeze", "lag",  "wrong call"};
  constexpr const char* kDisturbances[] = {"reset",        "root restart", "relay restart",
                                           "relay freeze", "suspension",   "suspension of all",
                                           "root kill",    "root freeze"};
  std::string text =
      absl::StrCat(size, " ranks", hosted ? ", hosted" : "", relays ? ", relays" : "",
                   shrinks ? ", shrinks" : "", destroys ? ", destroys:" : ":");
  for (const Step step : program) absl::StrAppend(&text, " ", NameOf(step));
  for (const Fault& fault : faults) {
    absl::StrAppend(&text, "; ", kFaults[static_cast<int>(fault.kind)], " of rank ", fault.rank,
                    " in step ", fault.step, " for ", fault.duration.count(), " ms");
  }
  for (const auto& [kind, at] : disturbances) {
    absl::StrAppend(&text, "; ", kDisturbances[static_cast<int>(kind)], " at ", at.count(), " ms");
  }
  return text;
}

}  // namespace muster::simulation
