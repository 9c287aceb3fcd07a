// Runs the real root, the real rank cores and the real relays against each other, on a simulated
// network and clock. Ranks are killed, frozen and delayed in every step of a program that splits,
// forms subgroups, aborts and shrinks, while connections are reset and the root and relays restart.
//
// MUSTERTEST_SEED replays one seed and prints its story. MUSTERTEST_SEEDS sets how many seeds are
// run, from MUSTERTEST_FIRST_SEED.

#include <gtest/gtest.h>

#include <cstdlib>
#include <iostream>

#include "absl/strings/str_cat.h"
#include "client/core/failure.h"
#include "proto/report/finding.h"
#include "proto/report/render.h"
#include "proto/wire/timeouts.h"
#include "tests/unit/simulation/process.h"

namespace muster::simulation {
namespace {

using namespace std::chrono_literals;
using proto::Cause;
using proto::HasCause;
using Kind = Fault::Kind;

// How often each thing has happened, over all seeds.
using Coverage = std::map<std::string, uint64_t>;

class Simulation {
 public:
  Simulation(uint64_t seed, bool verbose, Coverage& coverage)
      : network_(seed, verbose), scenario_(network_), coverage_(coverage) {
    job_.on_report = [this](const v1::Report& report) { JudgeRoot(report); };
    job_.on_failure = std::bind_front(&Simulation::JudgeFailure, this);
    for (uint32_t host = 0; host * 2 < scenario_.size; ++host) {
      hosts_.push_back({std::string{10, 0, 0, static_cast<char>(host + 1)},
                        absl::StrCat("relay", host), [this, host] { return relays_.at(host); },
                        std::bind_front(&Simulation::StartDeputy, this)});
      if (scenario_.relays) StartRelay(host);
    }
    if (scenario_.hosted) StartDaemon();
    for (uint32_t rank = 0; rank < scenario_.size; ++rank) {
      if (scenario_.Find(rank, Kind::kAbsent) == nullptr) StartProcess(rank);
      if (scenario_.Find(rank, Kind::kTwin) != nullptr) StartProcess(rank);
    }
    for (const Disturbance& each : scenario_.disturbances)
      operator_.After(each.at, [this, &each] { Disturb(each.kind); });
    AskWhyLater();
  }

  // Returns the first thing that was wrong, or "".
  std::string Run() {
    const auto is_over = [](const Process& p) { return p.node().dead(); };
    const auto over = [&] {
      return std::ranges::all_of(
          processes_, [&](const Process& p) { return is_over(p) || IsFrozenForGood(p); });
    };
    Expect(network_.Run(120s, over), "a state machine asks to be woken without end");
    Expect(over(), "a process hangs");
    // The root has its last word when the connections have closed.
    network_.Run(100ms, [] { return false; });
    for (const Process& process : processes_) JudgeEnd(process);
    return wrong_.empty() ? "" : absl::StrCat(scenario_.ToString(), wrong_);
  }

 private:
  void StartProcess(uint32_t rank) {
    Node& node = network_.NewNode(absl::StrCat("rank ", rank));
    processes_.emplace_back(job_, node, hosts_[rank / 2], rank).Start();
  }

  void StartDaemon() {
    daemon_ = &job_.roots.emplace_back(
        network_.NewNode("root"), root::Root::Config{.daemon_port = kRootPort}, job_.on_report);
    daemon_->Listen(AddressOf({kDaemonHost, kRootPort}));
  }

  std::pair<RootServer*, uint16_t> StartDeputy(Node& node, const std::string& ip) {
    ++coverage_["deputy"];
    RootServer& deputy = job_.roots.emplace_back(node, root::Root::Config{}, job_.on_report);
    deputy.Listen(AddressOf({ip, ++job_.last_port}));
    return {&deputy, job_.last_port};
  }

  void LoseRoot(Disturbance::Kind kind) {
    if (!std::ranges::all_of(processes_, &Process::formed)) {
      operator_.After(5ms, [=, this] { LoseRoot(kind); });
    } else if (kind == Disturbance::Kind::kKillRoot) {
      daemon_->node().Kill();
    } else {
      FreezeFor(daemon_->node(), network_.OneIn(2) ? Duration(1h) : network_.UpTo(9s));
    }
  }

  void StartRelay(uint32_t host) {
    relays_[host] = &all_relays_.emplace_back(network_.NewNode(hosts_[host].relay_address),
                                              hosts_[host].relay_address);
  }

  void Disturb(Disturbance::Kind kind) {
    const uint32_t host = network_.Below(hosts_.size());
    if (kind >= Disturbance::Kind::kKillRoot) {
      LoseRoot(kind);
    } else if (kind == Disturbance::Kind::kReset && !job_.roots.empty()) {
      job_.roots.back().ResetSomeConnection();
    } else if (kind == Disturbance::Kind::kRestartRoot && !daemon_->node().dead()) {
      daemon_->node().Kill();
      operator_.After(network_.UpTo(1s), [this] { StartDaemon(); });
    } else if (kind == Disturbance::Kind::kRestartRelay && !relays_[host]->node().dead()) {
      relays_[host]->node().Kill();
      operator_.After(network_.UpTo(1s), [this, host] { StartRelay(host); });
    } else if (kind == Disturbance::Kind::kFreezeRelay) {
      FreezeFor(relays_[host]->node(), network_.UpTo(6s));
    } else if (kind == Disturbance::Kind::kSuspendJob || kind == Disturbance::Kind::kSuspendAll) {
      Suspend(/*daemons_too=*/kind == Disturbance::Kind::kSuspendAll);
    }
  }

  void FreezeFor(Node& node, Duration time) {
    node.Freeze();
    operator_.After(time, [&node] { node.Thaw(); });
  }

  // Longer than any timeout. The processes do not all wake in the same moment.
  void Suspend(bool daemons_too) {
    const Duration time = network_.UpTo(15s);
    // A relay passes the news on with its next heartbeat.
    suspended_until_ =
        std::max(suspended_until_, network_.now() + time + 200ms + timeouts::kHeartbeatPeriod);
    const auto suspend = [&](Node& node) { FreezeFor(node, time + network_.UpTo(100ms)); };
    for (const Process& process : processes_) suspend(process.node());
    if (!daemons_too) return;
    if (daemon_ != nullptr) suspend(daemon_->node());
    for (const auto& [host, relay] : relays_) suspend(relay->node());
  }

  void AskWhyLater() {
    operator_.After(network_.UpTo(3s), [this] {
      if (!job_.roots.empty()) job_.roots.back().AskWhy();
      AskWhyLater();
    });
  }

  bool IsFrozenForGood(const Process& process) const {
    const Fault* freeze = scenario_.Find(process.rank(), Kind::kFreeze);
    return process.struck() && freeze != nullptr && freeze->duration > 1min;
  }

  void Expect(bool holds, absl::string_view otherwise) {
    if (holds) return;
    operator_.Say([&] { return absl::StrCat("FINDS: ", otherwise); });
    if (wrong_.empty()) wrong_ = absl::StrCat("\n  ", otherwise);
  }

  // The process's rank in the first init, for a rank in that report.
  uint32_t FirstRank(const v1::Report& report, uint32_t rank) const {
    return report.init() == "shrink" && rank >= scenario_.faults[0].rank ? rank + 1 : rank;
  }

  bool HoldsRoot(uint32_t rank) const { return rank == 0 && !scenario_.hosted; }

  // Whether the finding may name this rank.
  bool MayBlame(const v1::Report& report, const v1::Finding& finding, uint32_t rank) const {
    if (rank >= scenario_.size || scenario_.IsFaulty(rank)) return true;
    const Process& process = *std::ranges::find(processes_, rank, &Process::rank);
    // The program aborts its children on purpose.
    if (HasCause(finding, Cause::kAborted))
      return rank < 2 && std::ranges::count(scenario_.program, Step::kAbortChild) != 0;
    // It is true of a rank that has given up that it has exited, or makes no more calls.
    if (process.gave_up() || (process.shrunk() && report.init() != "shrink")) return true;
    // A rank that has finished is absent for a twin's later root, and silent for a root to which a
    // frozen relay has not passed its goodbye.
    if (process.succeeded() &&
        (HasCause(finding, Cause::kNeverConnected) || HasCause(finding, Cause::kSilent)))
      return true;
    // Whoever asks about a suspended job is rightly told that its ranks are silent.
    if (HasCause(finding, Cause::kSilent) && network_.now() < suspended_until_)
      return report.state() != proto::state::kFailed || finding.consequence();
    // A rank may be on its way while the job joins.
    return HasCause(finding, Cause::kNeverConnected) && report.state() == proto::state::kJoining;
  }

  // The promise: a finding names no healthy rank, unless it says that it does not know.
  void JudgeBlame(const v1::Report& report) {
    for (const v1::Finding& finding : report.findings()) {
      ++coverage_["cause " + finding.cause()];
      if (finding.confidence() == proto::confidence::kUnknown) continue;
      // This one names the rank that cannot get through, and its suspect is the root.
      if (HasCause(finding, Cause::kRootUnreachable) && !scenario_.faults.empty()) continue;
      for (const uint32_t rank : proto::SuspectsOf(finding).ToVector()) {
        if (MayBlame(report, finding, FirstRank(report, rank))) continue;
        Expect(false, absl::StrCat("healthy rank ", rank, " is blamed, in state ", report.state(),
                                   ": ", proto::RenderLine(finding)));
      }
    }
  }

  void JudgeRoot(const v1::Report& report) {
    // A latecomer or a twin may begin a further attempt, to which nobody else comes.
    if (report.attempt() > 1) return;
    JudgeBlame(report);
    Expect(!scenario_.faults.empty() || report.state() != proto::state::kFailed,
           "the root fails a healthy job");
  }

  void JudgeFailure(const Process& process, Step step, const absl::Status& failure,
                    const std::vector<uint32_t>& child) {
    const std::optional<v1::Report> report = client::ReportOf(failure);
    Expect(report.has_value(), absl::StrCat("a failure has no report: ", failure.message()));
    if (!report || scenario_.IsFaulty(process.rank())) return;
    JudgeBlame(*report);
    ++coverage_[absl::StrCat("failure in ", NameOf(step))];
    const v1::Finding& first = report->findings(0);
    const proto::RankSet suspects = proto::SuspectsOf(first);
    // No member of a child is in a call on the other half, so the waiting cannot lead there.
    if (!child.empty() && HasCause(first, Cause::kStraggler) && step == Step::kCallChild) {
      ++coverage_["timeout in a child"];
      for (const uint32_t rank : suspects.ToVector()) {
        Expect(std::ranges::count(child, rank) != 0,
               absl::StrCat("a child's timeout names a stranger: ", failure.message()));
      }
    }
    // Where one rank is the only thing wrong, the first failure of the job must name that rank.
    // The loss of a daemon's root is no excuse, since a deputy takes over.
    const auto excuses = [](const Disturbance& d) { return d.kind < Disturbance::Kind::kKillRoot; };
    if (scenario_.faults.size() != 1 || std::ranges::any_of(scenario_.disturbances, excuses) ||
        std::exchange(failed_before_, true))
      return;
    const Fault& fault = scenario_.faults[0];
    if (!scenario_.disturbances.empty())
      ++coverage_[absl::StrCat("without the root: ", first.cause(), " ", first.confidence())];
    const bool holds_root = HoldsRoot(fault.rank);
    if ((holds_root && step == Step::kInit) || fault.kind == Kind::kWrongSize ||
        fault.kind == Kind::kTwin)
      return;
    // A slow rank may have caught up, and left only those that it held up to be named as unknown.
    const bool passes = (fault.kind == Kind::kLag || fault.kind == Kind::kFreeze) &&
                        fault.duration < kExecTimeout + timeouts::kStuck;
    if (passes && first.confidence() == proto::confidence::kUnknown) return;
    Expect(
        suspects.contains(fault.rank) ||
            (holds_root && first.confidence() == proto::confidence::kUnknown),
        absl::StrCat("rank ", process.rank(), " is not told of the culprit: ", failure.message()));
  }

  void JudgeEnd(const Process& process) {
    if (process.killed_in()) ++coverage_[absl::StrCat("kill in ", NameOf(*process.killed_in()))];
    if (process.shrunk() && process.succeeded()) ++coverage_["finish after a shrink"];
    if (scenario_.faults.empty()) {
      Expect(process.succeeded(), absl::StrCat("rank ", process.rank(), " fails for no reason"));
    }
    // If the survivors all got as far as the shrink, it must succeed.
    const auto formed = [&](const Process& p) {
      return p.formed() || scenario_.IsFaulty(p.rank());
    };
    if (scenario_.shrinks && scenario_.faults.size() == 1 && !scenario_.IsFaulty(process.rank()) &&
        std::ranges::all_of(processes_, formed)) {
      Expect(process.succeeded(), absl::StrCat("rank ", process.rank(), " does not survive"));
    }
  }

  Network network_;
  const Scenario scenario_;
  Coverage& coverage_;
  Node& operator_ = network_.NewNode("operator");
  Process::Job job_{scenario_};
  std::deque<RankShell::Host> hosts_;
  RootServer* daemon_ = nullptr;
  std::list<RelayServer> all_relays_;
  std::map<uint32_t, RelayServer*> relays_;
  std::list<Process> processes_;
  Instant suspended_until_;
  bool failed_before_ = false;
  std::string wrong_;
};

uint64_t FromEnvironment(const char* name, uint64_t otherwise) {
  const char* value = std::getenv(name);
  return value == nullptr ? otherwise : std::stoull(value);
}

TEST(Simulation, EverySeedEndsAndBlamesRightly) {
  Coverage coverage;
  if (std::getenv("MUSTERTEST_SEED") != nullptr) {
    EXPECT_EQ(Simulation(FromEnvironment("MUSTERTEST_SEED", 0), true, coverage).Run(), "");
    return;
  }
  constexpr int kMaxFailures = 40;
  const uint64_t first = FromEnvironment("MUSTERTEST_FIRST_SEED", 0);
  const uint64_t end = first + FromEnvironment("MUSTERTEST_SEEDS", 10'000);
  int failures = 0;
  for (uint64_t seed = first; seed < end && failures < kMaxFailures; ++seed) {
    const std::string wrong = Simulation(seed, false, coverage).Run();
    if (wrong.empty()) continue;
    ++failures;
    ADD_FAILURE() << "MUSTERTEST_SEED=" << seed << ": " << wrong;
  }
  for (const auto& [what, count] : coverage) std::cout << count << "\t" << what << "\n";
  for (const char* what : {"cause never_connected",
                           "cause duplicate_rank",
                           "cause size_mismatch",
                           "cause exited",
                           "cause silent",
                           "cause straggler",
                           "cause collective_mismatch",
                           "cause aborted",
                           "kill in init",
                           "kill in call",
                           "kill in split",
                           "kill in subgroup",
                           "kill in child-call",
                           "kill in destroy",
                           "kill in shrink",
                           "kill in finish",
                           "timeout in a child",
                           "finish after a shrink",
                           "deputy",
                           "without the root: straggler observed",
                           "without the root: silent likely"}) {
    EXPECT_TRUE(failures > 0 || coverage.contains(what)) << "no seed came to: " << what;
  }
}

}  // namespace
}  // namespace muster::simulation
