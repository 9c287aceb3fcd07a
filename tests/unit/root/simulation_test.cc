// Drives the real root, with its diagnosis, against model ranks over a network that delays and
// drops, while ranks crash, freeze, lag and double up, and the root restarts.
//
// MUSTERTEST_SEED replays one seed and prints its story; MUSTERTEST_SEEDS sets how many are run.

#include <gtest/gtest.h>

#include <cstdlib>
#include <functional>
#include <iostream>
#include <random>

#include "daemon/root/core/root.h"
#include "proto/report/finding.h"
#include "proto/report/render.h"
#include "proto/wire/cluster_table.h"
#include "tests/unit/root/messages.h"

namespace muster::root {
namespace {

using namespace std::chrono_literals;

constexpr Duration kTimeout = 6s;
constexpr Duration kGrace = 3s;
constexpr Duration kExecTimeout = 4s;
constexpr uint64_t kCalls = 2;

enum class Fault { kNone, kAbsent, kLate, kCrash, kFreeze, kTwin, kSize, kCall, kLag };

struct Process {
  uint32_t rank = 0;
  uint32_t size = 0;
  Fault fault = Fault::kNone;
  bool relayed = false;
  bool started = false;
  bool frozen = false;
  bool ended = false;
  bool finished = false;
  bool gave_up = false;  // By its own timer, with no word from the root.

  v1::Hello::Phase phase = v1::Hello::JOINING;
  uint32_t attempt = 0;
  Instant deadline;
  ConnectionId connection = 0;
  std::string table;
  uint64_t sequence = 0;
  std::optional<Instant> waiting_since;
  bool left = false;
};

class Simulation {
 public:
  Simulation(uint64_t seed, bool verbose) : random_(seed), verbose_(verbose) {
    size_ = 1 + Below(6);
    const bool faulty = Below(4) != 0;
    for (uint32_t rank = 0; rank < size_; ++rank) {
      const auto fault =
          faulty && Below(size_ + 1) == 0 ? static_cast<Fault>(1 + Below(8)) : Fault::kNone;
      processes_.push_back({rank, size_ + (fault == Fault::kSize ? 1 : 0), fault, Below(3) == 0});
      if (fault == Fault::kTwin) processes_.push_back({rank, size_, fault});
    }
    for (Process& process : processes_) Plan(process);
    for (uint32_t drops = Below(3); drops > 0; --drops) {
      After(Jitter(3s), [this] { Drop(processes_[Below(processes_.size())]); });
    }
    if (Below(4) == 0) After(Jitter(Below(2) == 0 ? 2s : 8s), [this] { RestartRoot(); });
  }

  void Run() {
    const Instant end = now_ + 90s;
    while (!agenda_.empty() && now_ < end) {
      if (root_ && root_->next_wake() < agenda_.begin()->first) {
        now_ = std::max(now_, root_->next_wake());
        Apply(event::Woken{});
        ASSERT_GT(root_->next_wake(), now_) << "the root would spin";
        continue;
      }
      auto next = agenda_.extract(agenda_.begin());
      now_ = next.key();
      next.mapped()();
    }
    const bool faultless =
        std::ranges::all_of(processes_, [](auto& p) { return p.fault == Fault::kNone; });
    for (const Process& process : processes_) {
      EXPECT_TRUE(!process.started || process.ended || process.frozen) << process.rank << " hangs";
      if (faultless) {
        EXPECT_TRUE(process.finished) << process.rank << " failed for no reason";
      }
      if (process.gave_up && process.fault == Fault::kNone) {
        EXPECT_TRUE(restarted_) << "the root never answered " << process.rank;
      }
    }
  }

  const std::set<std::string>& causes() const { return causes_; }

 private:
  struct Wire {
    Process* process;
    Instant up_free;  // Each direction keeps its order.
    Instant down_free;
  };

  uint32_t Below(size_t bound) { return random_() % bound; }
  Duration Jitter(Duration most) { return Duration(Below(most.count() + 1)); }
  void After(Duration delay, std::function<void()> action) {
    agenda_.emplace(now_ + delay, std::move(action));
  }
  void Deliver(Instant& free, std::function<void()> action) {
    free = std::max(free, now_ + Jitter(Below(10) == 0 ? 100ms : 5ms));
    agenda_.emplace(free, std::move(action));
  }
  void Tell(const Process& process, const std::string& what) {
    if (verbose_)
      std::cout << Between({}, now_).count() << " rank " << process.rank << ": " << what << "\n";
  }
  static bool Runs(const Process& process) { return !process.ended && !process.frozen; }

  void Plan(Process& process) {
    Tell(process, absl::StrCat("fault ", static_cast<int>(process.fault)));
    if (process.fault == Fault::kAbsent) return;
    const Duration start = Jitter(1s) + (process.fault == Fault::kLate ? kTimeout - 500ms : 0s);
    After(start, [this, &process] {
      process.started = true;
      process.deadline = now_ + kTimeout;
      Dial(process);
      Tick(process);
    });
    if (process.fault == Fault::kCrash)
      After(start + Jitter(2s), [this, &process] { End(process); });
    if (process.fault == Fault::kFreeze)
      After(start + Jitter(2s), [&process] { process.frozen = true; });
  }

  // The network and the root.

  void Apply(const Event& event) {
    const Effects effects = root_->On(event, now_);
    for (const auto& [to, payload] : effects.sends) {
      const auto wire = wires_.find(to.connection);
      if (wire == wires_.end()) continue;
      Deliver(wire->second.down_free,
              [this, id = to.connection, process = wire->second.process, frame = Decode(payload)] {
                if (process->connection == id && Runs(*process)) Receive(*process, frame);
              });
    }
    for (const auto& outcome : effects.outcomes) Judge(outcome.report);
    for (const auto& [id, answer] : effects.answers) {
      for (const v1::Report& report : answer.reports()) Judge(report);
    }
    for (const ConnectionId id : effects.closes) Sever(id, false);
  }

  void Sever(ConnectionId id, bool orderly) {
    auto wire = wires_.extract(id);
    if (!wire) return;
    Deliver(wire.mapped().down_free, [this, id, process = wire.mapped().process] {
      if (process->connection == id) Dial(*process);
    });
    if (root_) Apply(event::Disconnected{id, orderly ? Closure::kClosed : Closure::kReset});
  }

  void Drop(Process& process) {
    Tell(process, "connection dropped");
    Sever(process.connection, false);
  }

  void RestartRoot() {
    if (verbose_) std::cout << "the root restarts\n";
    restarted_ = true;
    root_.reset();
    while (!wires_.empty()) Sever(wires_.begin()->first, false);
    After(Jitter(1s), [this] { root_.emplace(Root::Config{.daemon_port = 1}); });
  }

  void Send(Process& process, const v1::Frame& frame) {
    const auto wire = wires_.find(process.connection);
    if (wire == wires_.end()) return;
    Deliver(wire->second.up_free, [this, id = process.connection, frame] {
      if (wires_.contains(id)) Apply(event::Received{{id, 1}, frame});
    });
  }

  // No healthy rank is blamed as observed. One that has already given up, or is absent because its
  // root restarted, may truly be missing.
  void Judge(const v1::Report& report) {
    for (const v1::Finding& finding : report.findings()) {
      causes_.insert(finding.cause());
      if (finding.confidence() != proto::confidence::kObserved) continue;
      const bool waiting = report.state() == proto::state::kJoining;
      for (const Process& process : processes_) {
        if (!proto::RankSet::Parse(finding.ranks())->contains(process.rank)) continue;
        const bool absent =
            proto::HasCause(finding, proto::Cause::kNeverConnected) && (waiting || process.ended);
        const bool gone =
            proto::HasCause(finding, proto::Cause::kExited) && process.ended && !process.finished;
        // The majority can be wrong, and then the right are those who differ.
        const bool outvoted = finding.cause().ends_with("mismatch") && Outvoted();
        const bool relaunch = report.attempt() > 1;
        EXPECT_TRUE(process.fault != Fault::kNone || absent || gone || outvoted || relaunch)
            << "healthy rank " << process.rank << " is blamed: " << proto::RenderLine(finding);
      }
    }
  }

  bool Outvoted() const {
    return std::ranges::count(processes_, Fault::kSize, &Process::fault) > 1 ||
           std::ranges::count(processes_, Fault::kCall, &Process::fault) > 1;
  }

  // The model rank.

  void Dial(Process& process) {
    process.connection = 0;
    if (!Runs(process)) return;
    if (!root_) {
      After(1ms + Jitter(500ms), [this, &process] { Dial(process); });
      return;
    }
    process.connection = ++last_connection_;
    wires_[process.connection] = {&process, now_, now_};
    Apply(event::Connected{process.connection, {}});
    v1::Frame frame = HelloFrame(process.rank, process.size, &process - processes_.data() + 1);
    v1::Hello& hello = *frame.mutable_hello();
    hello.set_phase(process.phase);
    hello.set_relayed(process.relayed);
    hello.mutable_identity()->set_attempt(process.attempt);
    hello.set_attempt_is_counted(true);
    const Duration remaining = Between(now_, process.deadline);
    hello.set_remaining_ms(
        (process.attempt == 0 ? std::max(remaining, 0ms) : std::max(remaining - kGrace, kGrace))
            .count());
    Send(process, frame);
    if (process.phase != v1::Hello::JOINING) Report(process);
  }

  void Tick(Process& process) {
    if (!Runs(process)) return;
    v1::Frame frame;
    frame.mutable_heartbeat();
    Send(process, frame);
    const Duration waited = Between(process.waiting_since.value_or(now_), now_);
    if (waited >= diagnosis::kStalled) Report(process);
    if (waited >= kExecTimeout) {
      frame.mutable_trouble()->set_kind(v1::Trouble::TIMEOUT);
      frame.mutable_trouble()->set_communicator(proto::DecodeTable(process.table)->rendezvous_id);
      Send(process, frame);
    }
    if (process.phase == v1::Hello::RUNNING ? waited >= kExecTimeout + kGrace
                                            : now_ >= process.deadline) {
      process.gave_up = process.phase != v1::Hello::RUNNING;
      Tell(process, "gives up");
      End(process);
    }
    if (root_ && Below(8) == 0) {
      v1::Query why;
      why.set_kind(v1::Query::REPORT);
      Apply(event::Asked{1, why, {}});
    }
    After(proto::kHeartbeatPeriod, [this, &process] { Tick(process); });
  }

  void Receive(Process& process, const v1::Frame& frame) {
    if (verbose_ && !frame.has_table_chunk()) Tell(process, frame.ShortDebugString());
    if (frame.has_welcome()) {
      process.attempt = frame.welcome().attempt();
      const Instant deadline = now_ + Duration(frame.welcome().remaining_ms()) + kGrace;
      process.deadline =
          process.phase == v1::Hello::JOINING ? deadline : std::max(deadline, process.deadline);
    } else if (frame.has_table_chunk() && process.phase == v1::Hello::JOINING) {
      Link(process, frame.table_chunk().data());
    } else if (frame.has_go() && process.phase == v1::Hello::READY) {
      process.phase = v1::Hello::RUNNING;
      CheckAgreement(process);
      Compute(process);
    } else if (frame.has_probe()) {
      Report(process);
    } else if (frame.has_verdict() || frame.has_refusal()) {
      if (frame.has_verdict()) Judge(frame.verdict().report());
      Leave(process);
    }
  }

  void Link(Process& process, const std::string& table) {
    process.table = table;
    process.phase = v1::Hello::LINKING;
    process.deadline = std::max(process.deadline, now_ + proto::kLinkingAllowance + kGrace);
    ConnectRing(process);
  }

  // A neighbour takes a link only if it holds the same table.
  void ConnectRing(Process& process) {
    After(1ms + Jitter(100ms), [this, &process] {
      if (!Runs(process)) return;
      if (std::ranges::none_of(processes_, [&](const Process& next) {
            return next.rank == (process.rank + 1) % process.size && next.table == process.table;
          })) {
        ConnectRing(process);
        return;
      }
      process.phase = v1::Hello::READY;
      v1::Frame frame;
      frame.mutable_ready();
      Send(process, frame);
    });
  }

  // Whoever gets the go, every rank is ready and holds the same table.
  void CheckAgreement(const Process& process) {
    std::set<uint32_t> ready;
    for (const Process& other : processes_) {
      if (other.phase >= v1::Hello::READY && other.table == process.table) ready.insert(other.rank);
    }
    EXPECT_EQ(ready.size(), process.size);
    EXPECT_EQ(proto::DecodeTable(process.table)->size(), process.size);
  }

  void Compute(Process& process) {
    process.waiting_since.reset();
    if (process.sequence == kCalls) {
      process.finished = true;
      Leave(process);
      return;
    }
    After(Jitter(process.fault == Fault::kLag ? 6s : 300ms), [this, &process] {
      if (!Runs(process)) return;
      ++process.sequence;
      process.waiting_since = now_;
      const auto in_call = [&](const Process& other) {
        return other.table == process.table && other.sequence == process.sequence && Runs(other) &&
               CallOf(other, other.sequence) == CallOf(process, process.sequence);
      };
      if (std::ranges::count_if(processes_, in_call) < process.size) return;
      for (Process& other : processes_) {
        if (other.table == process.table) Compute(other);
      }
    });
  }

  static std::string CallOf(const Process& process, uint64_t number) {
    return process.fault == Fault::kCall && number == kCalls ? "broadcast" : "all_reduce";
  }

  v1::CommunicatorState StateOf(const Process& process) const {
    v1::CommunicatorState state;
    state.set_id(proto::DecodeTable(process.table)->rendezvous_id);
    state.set_size(process.size);
    state.set_sequence(process.sequence);
    for (uint64_t call = 1; call <= process.sequence; ++call)
      state.add_recent(CallOf(process, call));
    if (process.waiting_since) {
      state.set_current(CallOf(process, process.sequence));
      state.set_stalled_ms(Between(*process.waiting_since, now_).count());
    }
    return state;
  }

  void Report(Process& process) {
    v1::Frame frame;
    frame.mutable_progress();
    if (!process.table.empty()) *frame.mutable_progress()->add_communicators() = StateOf(process);
    Send(process, frame);
  }

  void Leave(Process& process) {
    if (process.phase == v1::Hello::RUNNING) {
      v1::Frame frame;
      *frame.mutable_goodbye()->mutable_state() = StateOf(process);
      frame.mutable_goodbye()->set_last(true);
      Send(process, frame);
    }
    End(process);
  }

  void End(Process& process) {
    if (std::exchange(process.ended, true)) return;
    Tell(process, "ends");
    if (process.relayed) {
      v1::Frame frame;
      frame.mutable_stream_closed();
      Send(process, frame);
    }
    if (const auto wire = wires_.find(process.connection); wire != wires_.end()) {
      Deliver(wire->second.up_free, [this, id = process.connection] { Sever(id, true); });
    }
  }

  std::mt19937_64 random_;
  const bool verbose_;
  uint32_t size_ = 0;
  Instant now_;
  std::multimap<Instant, std::function<void()>> agenda_;
  std::optional<Root> root_{Root::Config{.daemon_port = 1}};
  bool restarted_ = false;
  std::vector<Process> processes_;
  std::map<ConnectionId, Wire> wires_;
  ConnectionId last_connection_ = 0;
  std::set<std::string> causes_;
};

TEST(Simulation, EverySeedIsSafeAndEnds) {
  if (const char* seed = std::getenv("MUSTERTEST_SEED")) {
    Simulation(std::stoull(seed), true).Run();
    return;
  }
  const char* count = std::getenv("MUSTERTEST_SEEDS");
  const uint64_t seeds = count == nullptr ? 10'000 : std::stoull(count);
  std::set<std::string> causes;
  for (uint64_t seed = 0; seed < seeds; ++seed) {
    Simulation simulation(seed, false);
    simulation.Run();
    ASSERT_FALSE(HasFailure()) << "replay with MUSTERTEST_SEED=" << seed;
    causes.insert(simulation.causes().begin(), simulation.causes().end());
  }
  for (const char* cause : {"never_connected", "duplicate_rank", "size_mismatch", "exited",
                            "silent", "straggler", "collective_mismatch"}) {
    EXPECT_TRUE(causes.contains(cause)) << "no seed came to " << cause;
  }
}

}  // namespace
}  // namespace muster::root
