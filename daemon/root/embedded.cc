#include "daemon/root/embedded.h"

#include <sys/socket.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <future>
#include <list>
#include <mutex>
#include <optional>
#include <system_error>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "daemon/root/publisher.h"
#include "proto/net/fork.h"
#include "proto/wire/timeouts.h"

namespace muster::root {

namespace {

// Longer than a root owes a verdict.
constexpr std::chrono::seconds kStopLimit{6};
constexpr size_t kSpareDescriptors = 16;
constexpr std::chrono::seconds kStopPatience{5};

// A root binds this abstract Unix socket, by which the other processes of its host can tell that
// the root is theirs even when its address does not lead them to it. Nothing is ever sent there.
net::Endpoint SignOf(const std::string& host, uint16_t port) {
  const std::string hash = net::Sha256(ToString(config::HostPort{host, port})).substr(0, 16);
  return net::Endpoint::Unix("@muster-root-" + absl::BytesToHexString(hash))
      .value_or(net::Endpoint());
}

// `use` is bind or connect. The result is empty on failure.
net::ForkClosedFd UseSign(const net::Endpoint& sign, int (*use)(int, const sockaddr*, socklen_t)) {
  net::ForkClosedFd fd(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  return fd && use(fd.get(), sign.address(), sign.length()) == 0 ? std::move(fd)
                                                                 : net::ForkClosedFd();
}

}  // namespace

struct EmbeddedRoot::State {
  // One lock for all roots: a hold is taken either before a root decides to stop, or not at all.
  struct Registry {
    std::mutex mutex;
    std::condition_variable stopped;
    std::list<std::shared_ptr<State>> roots;
  };

  // A forked child has none of its parent's roots.
  static Registry* registry() { return &net::PerProcess<Registry>(); }

  // Call it with the registry's lock held, which keeps the loop from being destroyed meanwhile.
  void Post(net::Callback callback) const {
    if (!stopping) loop->Post(std::move(callback));
  }

  // Call it on the root's thread.
  void StopIfUnused(bool served) {
    const std::lock_guard lock(home->mutex);
    if (served) awaits_rendezvous = false;
    if (holds == 0 && !awaits_rendezvous && server->idle()) Stop();
  }

  // Call it on the root's thread. A latecomer that found no root would wait for its whole deadline.
  void StopOnceAllAreTold() {
    if (server->owes_verdict()) {
      return patience->After(std::chrono::milliseconds(10), [this] { StopOnceAllAreTold(); });
    }
    const std::lock_guard lock(home->mutex);
    Stop();
  }

  // Call it with the registry's lock held.
  void Stop() {
    stopping = true;
    loop->Stop();
  }

  void Log(config::LogLevel level, const std::string& line) {
    const std::lock_guard lock(log_mutex);
    if (options.log) options.log(level, line);
  }

  // Call it on the root's thread, once the loop has stopped.
  void ClosePublisher() {
    const absl::Status stored = publisher->folder().Wait(timeouts::kReportWrite);
    if (!stored.ok()) {
      Log(publisher->has_failure() ? config::LogLevel::kWarn : config::LogLevel::kInfo,
          absl::StrCat("the report was not stored: ", stored.message()));
    }
    publisher.reset();
  }

  static void Serve(const std::shared_ptr<State>& state) {
    state->loop->Run();
    state->sign = {};
    state->patience.reset();
    if (state->publisher) {
      state->superseded ? state->publisher->Withdraw()
                        : state->publisher->TakeLeave(*state->server);
    }
    state->server.reset();
    if (state->publisher) state->ClosePublisher();
    state->loop.reset();
    const std::lock_guard lock(state->home->mutex);
    state->home->roots.remove(state);
    state->home->stopped.notify_all();
  }

  Registry* home = registry();
  Options options;
  std::mutex log_mutex;
  uint16_t port = 0;
  net::ForkClosedFd sign;
  std::unique_ptr<net::Loop> loop;
  std::optional<Publisher> publisher;
  std::unique_ptr<Server> server;
  std::optional<net::Timer> patience;
  int holds = 1;
  bool awaits_rendezvous = false;
  bool stopping = false;
  std::atomic<bool> superseded = false;
};

absl::StatusOr<EmbeddedRoot> EmbeddedRoot::Start(Options options, net::ForkClosedFd open) {
  State::Registry& registry = *State::registry();
  std::unique_lock lock(registry.mutex);
  const auto is_in_the_way = [&](const State& root) {
    return options.reuse && !root.options.job.empty() &&
           std::ranges::count(options.ports, root.port) != 0;
  };
  for (const auto& root : registry.roots) {
    if (root->stopping || !is_in_the_way(*root)) continue;
    if (root->options.credentials == options.credentials && root->options.ip == options.ip) {
      ++root->holds;
      root->Post([raw = root.get(), job = options.job] { raw->server->AlsoServe(job); });
      return EmbeddedRoot(root);
    }
    if (root->holds == 0) root->Stop();
  }
  // A root that is stopping still has its port.
  registry.stopped.wait_for(lock, kStopPatience, [&] {
    return std::ranges::none_of(registry.roots, [](const auto& root) { return root->stopping; });
  });

  absl::StatusOr<net::ForkClosedFd> listener = std::move(open);
  if (!*listener) listener = net::ListenTcp(options.ip, options.ports);
  if (!listener.ok()) return listener.status();
  net::ReserveDescriptors(listener->get() + options.ranks + kSpareDescriptors);
  auto loop = net::Loop::Create();
  if (!loop.ok()) return loop.status();
  auto state = std::make_shared<State>();
  state->port = net::Endpoint::LocalOf(listener->get()).port();
  state->loop = *std::move(loop);
  state->patience.emplace(*state->loop);
  state->server = std::make_unique<Server>(
      *state->loop,
      Server::Options{.address = ToString(config::HostPort{options.host, state->port}),
                      .credentials = options.credentials,
                      .job = options.job,
                      .log = std::bind_front(&State::Log, state.get()),
                      .on_bulletin =
                          [raw = state.get()](const std::string&, const v1::Bulletin& news, bool) {
                            if (raw->publisher) raw->publisher->Publish(news);
                          },
                      .on_idle = [raw = state.get()] { raw->StopIfUnused(/*served=*/true); }});
  state->server->AddListener(*std::move(listener));
  if (options.ip.empty()) state->sign = UseSign(SignOf(options.host, state->port), bind);
  if (options.daemon_sockets) {
    state->publisher.emplace(*state->loop, *options.daemon_sockets, options.credentials)
        .OpenDesk(*state->server);
  }
  state->options = std::move(options);
  try {
    net::StartThread("muster-root", [state] { State::Serve(state); }).detach();
  } catch (const std::system_error& error) {
    return absl::InternalError(absl::StrCat("cannot start the root's thread: ", error.what()));
  }
  registry.roots.push_back(state);
  return EmbeddedRoot(std::move(state));
}

EmbeddedRoot::~EmbeddedRoot() {
  if (!state_ || state_->home != State::registry()) return;
  std::unique_lock lock(state_->home->mutex);
  const bool last = --state_->holds == 0 && !state_->awaits_rendezvous;
  // The holder may go on to end by _exit, as the children of Python's multiprocessing do.
  auto leave = std::make_shared<std::promise<std::optional<archive::FolderWriter>>>();
  std::future folder = leave->get_future();
  state_->Post([raw = state_.get(), leave, last] {
    const bool leaves = last && raw->publisher;
    if (leaves) raw->publisher->TakeLeave(*raw->server);
    leave->set_value(leaves ? std::optional(raw->publisher->folder()) : std::nullopt);
    raw->StopIfUnused(/*served=*/false);
  });
  if (!last || state_->stopping) return;
  lock.unlock();
  if (folder.wait_for(timeouts::kReportWrite) != std::future_status::ready) return;
  if (const auto writer = folder.get()) writer->Wait(timeouts::kReportWrite).IgnoreError();
}

uint16_t EmbeddedRoot::port() const { return state_->port; }

void EmbeddedRoot::TellExit(const v1::Exit& exit) const {
  const std::lock_guard lock(state_->home->mutex);
  state_->Post([raw = state_.get(), exit] {
    raw->server->TellExit(raw->options.credentials.empty() ? "" : net::kSharedKey, exit);
  });
}

void EmbeddedRoot::TellLaunch(const Launch& launch) const {
  const std::lock_guard lock(state_->home->mutex);
  state_->Post([raw = state_.get(), launch] { raw->server->TellLaunch(launch); });
}

void EmbeddedRoot::Detach() && {
  const std::lock_guard lock(state_->home->mutex);
  state_->awaits_rendezvous = true;
}

void EmbeddedRoot::Dismiss(bool superseded) && {
  const std::shared_ptr<State> state = std::exchange(state_, nullptr);
  std::unique_lock lock(state->home->mutex);
  state->superseded = superseded;
  state->Post([raw = state.get()] { raw->StopOnceAllAreTold(); });
  // Otherwise the holder is finishing, and may go on to end by _exit.
  if (superseded) return;
  state->home->stopped.wait_for(lock, timeouts::kReportWrite,
                                [&] { return std::ranges::count(state->home->roots, state) == 0; });
}

bool EmbeddedRoot::Holds(const net::Credentials& credentials, uint16_t port) {
  State::Registry& registry = *State::registry();
  const std::lock_guard lock(registry.mutex);
  return std::ranges::any_of(registry.roots, [&](const auto& r) {
    return r->options.credentials == credentials && r->port == port;
  });
}

bool EmbeddedRoot::RunsOnThisHost(const std::string& host, uint16_t port) {
  return static_cast<bool>(UseSign(SignOf(host, port), connect));
}

void EmbeddedRoot::Release(const net::Credentials& credentials) {
  State::Registry& registry = *State::registry();
  std::unique_lock lock(registry.mutex);
  const auto found = std::ranges::find(registry.roots, credentials,
                                       [](const auto& root) { return root->options.credentials; });
  if (found == registry.roots.end()) return;
  const std::shared_ptr<State> root = *found;  // NOLINT(*-copy-initialization): it leaves the list.
  {
    const std::lock_guard inner(root->log_mutex);
    root->options.log = nullptr;
  }
  auto in_use = std::make_shared<bool>(false);
  root->awaits_rendezvous = false;
  root->Post([raw = root.get(), in_use] {
    const Server::Stats stats = raw->server->stats();
    const std::lock_guard inner(raw->home->mutex);
    *in_use = stats.joining + stats.running != 0;
    *in_use ? raw->home->stopped.notify_all() : raw->Stop();
  });
  registry.stopped.wait_for(lock, std::chrono::seconds(1), [&] {
    return *in_use || std::ranges::count(registry.roots, root) == 0;
  });
}

void EmbeddedRoot::StopAll() {
  State::Registry& registry = *State::registry();
  std::unique_lock lock(registry.mutex);
  for (const auto& root : registry.roots) {
    // The stop is posted, so that what was posted before it still runs.
    root->Post([raw = root.get()] { raw->StopOnceAllAreTold(); });
  }
  registry.stopped.wait_for(lock, kStopLimit, [&] { return registry.roots.empty(); });
}

}  // namespace muster::root
