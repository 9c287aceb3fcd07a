#include "client/comm/runtime.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "daemon/root/embedded.h"
#include "proto/net/fork.h"
#include "proto/wire/timeouts.h"

namespace muster::client {
namespace {

struct Current {
  std::mutex mutex;
  std::weak_ptr<Runtime> runtime;
};

// Outlasts the runtime, which ends with the last init. Only the control thread uses it.
struct Lineages {
  std::map<std::string, std::vector<std::shared_ptr<const Hindsight>>> inits;
};

}  // namespace

void Runtime::Prepare() {
  static std::once_flag once;
  std::call_once(once, [] { on_exit(&Runtime::OnProcessExit, nullptr); });
}

absl::StatusOr<std::shared_ptr<Runtime>> Runtime::Get() {
  auto& current = net::PerProcess<Current>();
  const std::lock_guard lock(current.mutex);
  if (std::shared_ptr runtime = current.runtime.lock()) return runtime;
  auto loop = net::Loop::Create();
  if (!loop.ok()) return loop.status();
  try {
    std::shared_ptr<Runtime> runtime(new Runtime(*std::move(loop)));
    current.runtime = runtime;
    return runtime;
  } catch (const std::system_error& error) {
    return absl::InternalError(absl::StrCat("cannot start the control thread: ", error.what()));
  }
}

Runtime::Runtime(std::unique_ptr<net::Loop> loop)
    : loop_(std::move(loop)), thread_(net::StartThread("muster", [this] { Serve(); })) {}

Runtime::~Runtime() {
  loop_->Stop();
  thread_.join();
}

void Runtime::Serve() {
  for (;;) {
    try {
      loop_->Run();
      return;
    } catch (const std::exception& error) {
      // A shell catches what its own events throw. This came from elsewhere, and any init may have
      // lost a connection or a step to it.
      for (const auto& shell : shells_) shell->Break(error);
    }
  }
}

std::future<absl::StatusOr<Reply>> Runtime::Begin(std::function<void(RankShell::Done)> step) {
  auto promise = std::make_shared<std::promise<absl::StatusOr<Reply>>>();
  auto future = promise->get_future();
  // Only the callback may own the promise, so that the promise breaks if the callback is dropped.
  Post([step = std::move(step), promise = std::move(promise)] {
    step([promise](absl::StatusOr<Reply> reply) { promise->set_value(std::move(reply)); });
  });
  return future;
}

absl::StatusOr<Reply> Runtime::Await(std::function<void(RankShell::Done)> step) {
  auto future = Begin(std::move(step));
  try {
    return future.get();
  } catch (const std::future_error&) {
    return absl::InternalError("the control thread could not carry out the call");
  }
}

RankShell& Runtime::AddShell(const InitConfig& init, RankConfig config) {
  std::list<std::unique_ptr<RankShell>> added(1);
  config.started = loop_->now();
  config.foreign_states = [this, &shell = added.front()](Instant now) {
    return ForeignStates(*shell, now);
  };
  auto* earlier = init.lineage.empty() ? nullptr : &net::PerProcess<Lineages>().inits[init.lineage];
  if (earlier != nullptr) config.predecessors.inits = *earlier;
  // Knowing where an absent rank was, the root can name its host, and have that host's daemon
  // asked.
  if (earlier != nullptr && !earlier->empty() && config.expected_hosts.empty()) {
    config.expected_hosts = earlier->back()->hosts;
    config.hello.mutable_profile()->set_knows_hosts(!config.expected_hosts.empty());
  }
  added.front() = std::make_unique<RankShell>(*loop_, init, std::move(config));
  if (earlier != nullptr) {
    // An init that has ended, and saw no death, has nothing to add to the new one.
    std::erase_if(*earlier, [&](const auto& each) {
      const auto owns = [&](const auto& shell) { return shell->core().hindsight() == each; };
      return each->dead.empty() && std::ranges::none_of(shells_, owns);
    });
    earlier->push_back(added.front()->core().hindsight());
  }
  shells_.splice(shells_.end(), added);
  return *shells_.back();
}

void Runtime::RemoveShell(const RankShell& shell) {
  shells_.remove_if([&](const auto& each) { return each.get() == &shell; });
  std::erase_if(ports_, [](const auto& port) { return port.expired(); });
}

absl::StatusOr<std::shared_ptr<PeerPort>> Runtime::PortFor(const InitConfig& init) {
  for (const std::weak_ptr<PeerPort>& each : ports_) {
    if (std::shared_ptr port = each.lock(); port && port->Suits(init)) return port;
  }
  auto port = PeerPort::Open(*loop_, init);
  if (port.ok()) ports_.push_back(*port);
  return port;
}

std::vector<v1::CommunicatorState> Runtime::ForeignStates(RankShell& asker, Instant now) {
  std::vector<v1::CommunicatorState> states;
  const auto own = asker.core().table();
  for (const auto& shell : shells_) {
    // Ranks of one init may be threads of this process, and are not foreign to each other.
    const auto table = shell->core().table();
    if (!own || !table || table->rendezvous_id == own->rendezvous_id) continue;
    std::ranges::move(shell->core().States(now), std::back_inserter(states));
  }
  return states;
}

// Without this, a program that returns from main with a communicator open would look like a crash.
void Runtime::OnProcessExit(int status, void*) {
  auto& current = net::PerProcess<Current>();
  const std::lock_guard lock(current.mutex);
  if (const std::shared_ptr runtime = current.runtime.lock()) {
    // The wait ends when the last shell has dropped its copy of the callback, which none calls.
    runtime
        ->Begin([status, &shells = runtime->shells_](const RankShell::Done& done) {
          for (const auto& shell : shells)
            shell->Ask(event::Exit{.status = status}, [done](const auto&) {});
        })
        .wait_for(timeouts::kExit);
  }
  root::EmbeddedRoot::StopAll();
}

}  // namespace muster::client
