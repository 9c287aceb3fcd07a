// `many_nodes COUNT`: real nodes of an elastic job, on loopback, as objects of one process. The
// lobby's node has a thread to itself, and all others share one. Prints how long they take to form,
// to form again without the last node, and to do so without the lobby's.

#include <sys/resource.h>

#include <atomic>
#include <cstdio>
#include <future>
#include <thread>

#include "absl/strings/str_cat.h"
#include "daemon/lobby/node_shell.h"

namespace muster::lobby {
namespace {

constexpr uint16_t kContactPort = 1;
constexpr std::chrono::seconds kPatience{60};

class Bench {
 public:
  explicit Bench(uint32_t count) : nodes_(count), rounds_(count) {
    policy_.set_job("bench");
    policy_.set_min_size(count - 2);
    policy_.set_max_size(count);
    policy_.set_evict_silent_ms(60'000);
    policy_.set_last_call_ms(60'000);
    policy_.set_timeout_ms(60'000);
    policy_.set_max_rounds(10);
    for (auto& loop : loops_) {
      loop = net::Loop::Create().value();
      threads_.emplace_back([&loop] { loop->Run(); });
    }
  }
  Bench(const Bench&) = delete;
  Bench& operator=(const Bench&) = delete;
  ~Bench() {
    for (const auto& loop : loops_) loop->Stop();
    threads_.clear();
  }

  void Run() {
    const auto count = static_cast<uint32_t>(nodes_.size());
    std::vector<net::ForkClosedFd> listeners;
    for (uint32_t i = 0; i < count; ++i) {
      // Each node has an address of its own, as on a host of its own.
      listeners.push_back(net::Listen(*net::Endpoint::FromIp(AddressOf(i), 0)).value());
    }
    *policy_.add_endpoints() = PlaceOf(0, listeners[0], 0);
    Time("form", 1, count, [&] {
      for (uint32_t i = 0; i < count; ++i)
        LoopOf(i).Post([this, i, &listeners] { Start(i, std::move(listeners[i])); });
    });
    Time("after a death", 2, count - 1, [&] { Kill(count - 1); });
    Time("after the lobby's death", 3, count - 2, [&] { Kill(0); });
  }

 private:
  static std::string AddressOf(uint32_t node) {
    return absl::StrCat("127.1.", node / 250, ".", 1 + (node % 250));
  }
  static v1::Place PlaceOf(uint32_t node, const net::ForkClosedFd& listener, NodeId id) {
    return Entrant{id, "", AddressOf(node), net::Endpoint::LocalOf(listener.get()).port()}.place();
  }
  // Nodes 0 and 1 keep the lobby in turn.
  net::Loop& LoopOf(uint32_t node) { return *loops_[node < 2 ? 0 : 1]; }

  void Start(uint32_t i, net::ForkClosedFd listener) {
    Node::Config config{.id = i + 1,
                        .policy = policy_,
                        .host = absl::StrCat("gpu-", i),
                        .ip = AddressOf(i),
                        .own = PlaceOf(i, listener, i + 1),
                        .founds = i == 0};
    nodes_[i] = std::make_unique<NodeShell>(
        LoopOf(i),
        NodeShell::Options{.config = std::move(config),
                           .credentials = credentials_,
                           .log = [](config::LogLevel, const std::string&) {},
                           .keep_report = [](const v1::Report&) {},
                           .on_view = [this, i](const View& view) { OnView(i, view); }},
        std::move(listener));
    nodes_[i]->node().seat().AskForRound(kContactPort);
  }

  void OnView(uint32_t i, const View& view) {
    auto& [round, has_asked] = rounds_[i];
    if (view.round != round) {
      round = view.round;
      has_asked = false;
      if (round == wanted_round_ && --missing_ == 0) formed_.set_value();
    }
    if (view.round_end && !std::exchange(has_asked, true))
      nodes_[i]->node().seat().AskForRound(kContactPort);
  }

  void Kill(uint32_t i) {
    LoopOf(i).Post([this, i] { nodes_[i].reset(); });
  }

  void Time(const char* what, uint32_t round, uint32_t size, const std::function<void()>& begin) {
    formed_ = {};
    missing_ = size;
    wanted_round_ = round;
    const Instant start = net::Clock::now();
    begin();
    if (formed_.get_future().wait_for(kPatience) != std::future_status::ready) {
      std::printf("%s: %u nodes have no seat\n", what, missing_.load());
      std::fflush(stdout);
      std::_Exit(1);
    }
    std::printf("%s: %.2f s\n", what,
                std::chrono::duration<double>(net::Clock::now() - start).count());
    std::this_thread::sleep_for(std::chrono::seconds(2));
  }

  const net::Credentials credentials_{"bench"};
  v1::Policy policy_;
  std::array<std::unique_ptr<net::Loop>, 2> loops_;
  std::vector<std::unique_ptr<NodeShell>> nodes_;
  std::vector<std::pair<uint32_t, bool>> rounds_;
  std::atomic<uint32_t> wanted_round_ = 0;
  std::atomic<uint32_t> missing_ = 0;
  std::promise<void> formed_;
  std::vector<std::jthread> threads_;
};

}  // namespace
}  // namespace muster::lobby

int main(int argc, char** argv) {
  const uint32_t count = argc == 2 ? std::stoul(argv[1]) : 0;
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
  if (count < 4 || limit.rlim_cur < uint64_t{count} * 4) {
    std::fputs("usage: many_nodes COUNT, from 4 to a quarter of `ulimit -Hn`\n", stderr);
    return 2;
  }
  muster::net::ReserveDescriptors(size_t{count} * 4);
  muster::lobby::Bench(count).Run();
}
