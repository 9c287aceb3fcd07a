// What all inits of a process share: the control thread, the port for other ranks, and the exit
// handler. The thread and the port exist for as long as some init does.
#pragma once

#include <future>
#include <list>
#include <memory>
#include <thread>

#include "client/comm/rank_shell.h"

namespace muster::client {

class Runtime {
 public:
  // Installs the exit handler, once. Call it before starting a root.
  static void Prepare();
  // The process's runtime, which is started if there is none.
  static absl::StatusOr<std::shared_ptr<Runtime>> Get();
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;
  ~Runtime();

  // These two run `step` on the control thread.
  void Post(net::Callback step) { loop_->Post(std::move(step)); }
  // Waits until the step calls back. If the step drops its callback instead, as by an exception,
  // this returns an error. The rank core completes every request by a deadline.
  absl::StatusOr<Reply> Await(std::function<void(RankShell::Done)> step);

  // The rest is for the control thread.
  RankShell& AddShell(const InitConfig& init, RankConfig config);
  void RemoveShell(const RankShell& shell);
  // A port that is open and suits the init, or else a new one.
  absl::StatusOr<std::shared_ptr<PeerPort>> PortFor(const InitConfig& init);

 private:
  explicit Runtime(std::unique_ptr<net::Loop> loop);
  void Serve();
  std::future<absl::StatusOr<Reply>> Begin(std::function<void(RankShell::Done)> step);
  std::vector<v1::CommunicatorState> ForeignStates(RankShell& asker, Instant now);
  static void OnProcessExit(int status, void*);

  const std::unique_ptr<net::Loop> loop_;
  std::list<std::weak_ptr<PeerPort>> ports_;
  std::list<std::unique_ptr<RankShell>> shells_;
  std::thread thread_;
};

}  // namespace muster::client
