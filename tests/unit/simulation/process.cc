#include "tests/unit/simulation/process.h"

#include <numeric>

#include "absl/strings/str_cat.h"
#include "client/core/failure.h"
#include "proto/net/ip.h"

namespace muster::simulation {
namespace {

using namespace std::chrono_literals;
namespace event = client::event;
using Kind = Fault::Kind;
using Reply = absl::StatusOr<client::Reply>;

constexpr uint64_t kShrinkId = 77;

}  // namespace

void Process::Start() {
  Network& network = node_.network();
  const bool late = job_.scenario.Find(rank_, Kind::kLate) != nullptr;
  node_.After(late ? kConnectTimeout - 500ms + network.UpTo(2s) : network.UpTo(100ms),
              [this] { Next(); });
}

void Process::Next() {
  Duration pause = node_.network().UpTo(15ms);
  for (const Fault& fault : job_.scenario.faults) {
    if (fault.rank == rank_ && fault.step == step_ && fault.kind == Kind::kLag)
      pause += fault.duration;
  }
  node_.After(pause, [this] {
    if (exiting_) return;
    for (const Fault& fault : job_.scenario.faults) {
      if (fault.rank == rank_ && fault.step == step_) Arm(fault);
    }
    node_.Say([this] { return absl::StrCat("begins ", NameOf(steps_[step_])); });
    Run(steps_[step_]);
  });
}

void Process::Arm(const Fault& fault) {
  node_.After(fault.delay, [this, &fault] {
    struck_ = true;
    if (fault.kind == Kind::kKill) {
      killed_in_ = steps_[step_];
      node_.Kill();
    } else if (fault.kind == Kind::kExit) {
      Exit(1);
    } else if (fault.kind == Kind::kFreeze) {
      node_.Freeze();
      node_.network().NewNode("operator").After(fault.duration, [this] { node_.Thaw(); });
    }
  });
}

void Process::Run(Step step) {
  const Fault* wrong = job_.scenario.Find(rank_, Kind::kWrongCall);
  const Engine::Kind call = wrong != nullptr && wrong->step == step_ ? v1::CallRecord::BROADCAST
                                                                     : v1::CallRecord::ALL_REDUCE;
  switch (step) {
    case Step::kInit:
      return Init();
    case Step::kCallWorld:
      return Call(world_, call, Continue());
    case Step::kSplit:
      return Call(world_, v1::CallRecord::SPLIT, [this](const absl::Status& status) {
        status.ok() ? OpenChild() : OnStepDone(status);
      });
    case Step::kSubgroup:
      return OpenChild();
    case Step::kCallChild:
      return Call(open_.back(), call, Continue());
    case Step::kAbortChild:
      return AbortChild();
    case Step::kDestroyChild:
      return DestroyLatest([this] { OnStepDone(absl::OkStatus()); });
    case Step::kShrink:
      return Shrink();
    case Step::kFinish:
      succeeded_ = true;
      return Finish();
  }
}

Engine::Done Process::Continue() {
  return [this](const absl::Status& status) { OnStepDone(status); };
}

void Process::OnStepDone(const absl::Status& status) {
  if (exiting_) return;
  const Step step = steps_[step_];
  if (status.ok()) {
    formed_ = true;
    shrunk_ |= step == Step::kShrink;
    ++step_;
    Next();
    return;
  }
  const bool on_child = !open_.empty() && open_.back().engine->failure() == status &&
                        open_.back().engine != world_.engine;
  job_.on_failure(*this, step, status,
                  on_child ? open_.back().engine->members() : std::vector<uint32_t>());
  const size_t program_size = job_.scenario.program.size();
  if (job_.scenario.shrinks && formed_ && step_ < program_size &&
      rank_ != job_.scenario.faults[0].rank) {
    steps_.insert(steps_.end(), {Step::kShrink, Step::kCallWorld, Step::kFinish});
    step_ = program_size;
    Next();
  } else {
    gave_up_ = true;
    Finish();
  }
}

client::RankConfig Process::NewConfig(const std::string& init, uint32_t rank, uint32_t size) const {
  client::RankConfig config{
      .root = {job_.scenario.hosted ? kDaemonHost : "10.0.0.1", {kRootPort}, job_.scenario.hosted},
      .has_relay = job_.scenario.relays,
      .started = node_.now(),
      .connect_timeout = kConnectTimeout,
      .descriptor_limit = [] { return 1024; },
      .foreign_states = [](Instant) { return std::vector<v1::CommunicatorState>(); }};
  v1::Hello& hello = config.hello;
  hello.mutable_identity()->set_job("train");
  hello.mutable_identity()->set_init(init);
  hello.set_rank(rank);
  hello.set_world_size(size);
  hello.set_incarnation(node_.network().NewId());
  hello.set_host(absl::StrCat("n", rank_ / 2));
  hello.set_memory_domain(rank_ / 2);
  hello.set_pid(100 + rank_);
  hello.mutable_profile()->set_protocol(proto::kProtocol);
  return config;
}

bool Process::StartRoot(const config::RootAddress& address) {
  RootServer& root = job_.roots.emplace_back(node_, root::Root::Config{}, job_.on_report);
  roots_.push_back(&root);
  return root.Listen(AddressOf({address.host, address.ports[0]}));
}

void Process::Init() {
  const uint32_t size =
      job_.scenario.size + (job_.scenario.Find(rank_, Kind::kWrongSize) != nullptr ? 1 : 0);
  client::RankConfig config = NewConfig("1", rank_, size);
  event::Listening listening{};
  if (rank_ == 0 && !job_.scenario.hosted) {
    if (StartRoot(config.root)) {
      listening.own_root_port = kRootPort;
    } else {
      listening.root_port_error = "the port is taken";
    }
  }
  Form(std::move(config), listening);
}

// As client::Shrink.
void Process::Shrink() {
  const uint32_t excluded = job_.scenario.faults[0].rank;
  const uint32_t lowest = excluded == 0 ? 1 : 0;
  RankShell& parent = *world_.shell;
  client::RankConfig config =
      NewConfig("shrink", rank_ - (rank_ > excluded ? 1 : 0), job_.scenario.size - 1);
  config.hello.mutable_identity()->set_attempt(parent.core().attempt());
  std::vector<uint32_t> survivors(job_.scenario.size);
  std::iota(survivors.begin(), survivors.end(), 0);
  std::erase(survivors, excluded);
  config.predecessors = {{parent.core().hindsight()}, survivors};
  if (job_.scenario.hosted) {
    Form(std::move(config), {});
    return;
  }
  config.root.host = net::IpText(parent.core().table()->host(lowest).address);
  config.root_is_final = true;
  if (rank_ == lowest) {
    const uint16_t port = config.root.ports[0] = ++job_.last_port;
    StartRoot(config.root);
    parent.Dispatch(event::PublishRoot{kShrinkId, port});
    Form(std::move(config), {.own_root_port = port});
    return;
  }
  parent.Ask(event::LocateRoot{{}, kShrinkId, "shrink", survivors},
             [this, config](const Reply& located) mutable {
               if (!located.ok() || exiting_) return OnStepDone(located.status());
               config.root.ports = {located->root_port};
               Form(std::move(config), {});
             });
}

// As client::FormWorld.
void Process::Form(client::RankConfig config, event::Listening listening) {
  std::vector<uint32_t> members(config.hello.world_size());
  std::iota(members.begin(), members.end(), 0);
  RankShell& shell = shells_.emplace_back(node_, job_.engines, host_, std::move(config));
  listening.port = ++job_.last_port;
  shell.Listen(listening);
  const auto on_ring = [this, &shell](const absl::Status& status) {
    if (!status.ok() || exiting_) return OnStepDone(status);
    shell.Ask(event::RingConnected{}, [this](const Reply& go) { OnStepDone(go.status()); });
  };
  shell.Ask(event::Join{}, [this, &shell, members, on_ring](const Reply& joined) {
    if (!joined.ok() || exiting_) return OnStepDone(joined.status());
    world_ = {&shell,
              &shell.Open(shell.core().table()->rendezvous_id, members, kExecTimeout, on_ring)};
    open_.push_back(world_);
  });
}

void Process::OpenChild() {
  if (exiting_) return;
  std::vector<uint32_t> members;
  for (uint32_t member = rank_ % 2; member < job_.scenario.size; member += 2)
    members.push_back(member);
  const uint64_t id = world_.engine->id() + 2 * (2 * step_ + rank_ % 2);
  open_.push_back(
      {world_.shell, &world_.shell->Open(id, std::move(members), kExecTimeout, Continue())});
}

void Process::Call(const Communicator& communicator, Engine::Kind kind, const Engine::Done& done) {
  communicator.engine->Enter(kind, done);
}

void Process::AbortChild() {
  const Communicator child = open_.back();
  if (rank_ == child.engine->members()[0]) {
    child.shell->Dispatch(event::LocalFailure{
        .communicator = child.engine->id(), .cause = proto::Cause::kAborted, .detail = "aborted"});
  }
  Call(child, v1::CallRecord::BARRIER, [this](const absl::Status& status) {
    OnStepDone(client::StatusOf(status) == MUSTER_ABORTED ? absl::OkStatus() : status);
  });
}

void Process::DestroyLatest(const Action& done) {
  const Communicator communicator = open_.back();
  communicator.shell->Ask(event::Leave{{}, communicator.engine->id()},
                          [this, communicator, done](const Reply&) {
                            communicator.shell->Close(*communicator.engine);
                            open_.pop_back();
                            done();
                          });
}

void Process::Finish() {
  // A failed init has stopped by the time that it returns.
  const bool init_failed =
      gave_up_ && (steps_[step_] == Step::kInit || steps_[step_] == Step::kShrink);
  if (!job_.scenario.destroys && !init_failed) return Exit(gave_up_ ? 1 : 0);
  if (!open_.empty() && open_.back().shell == &shells_.back())
    return DestroyLatest([this] { Finish(); });
  if (shells_.empty()) return Exit(gave_up_ ? 1 : 0);
  shells_.back().Ask(event::Stop{}, [this](const Reply&) {
    if (exiting_) return;
    shells_.back().Destroy();
    stopped_.splice(stopped_.end(), shells_, std::prev(shells_.end()));
    Finish();
  });
}

// As the exit handler of client::Runtime.
void Process::Exit(int status) {
  if (std::exchange(exiting_, true)) return;
  const auto pending = std::make_shared<size_t>(shells_.size() + 1);
  const auto left = [this, pending](const Reply&) {
    if (--*pending != 0) return;
    for (RootServer* root : roots_) root->SayFarewell();
    node_.Kill();
  };
  for (RankShell& shell : shells_) shell.Ask(event::Exit{{}, status}, left);
  left(client::Reply());
}

}  // namespace muster::simulation
