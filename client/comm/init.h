// One init, as the user's threads see it. The communicators that are split from it, and its
// subgroups, share it: its table, its root, and its shell on the control thread.
#pragma once

#include <memory>
#include <optional>

#include "client/comm/runtime.h"
#include "daemon/root/embedded.h"
#include "proto/net/fork.h"

namespace muster::client {

class Init {
 public:
  // Is called on the control thread as soon as the init can take events.
  using OnBegun = std::function<void(const std::shared_ptr<Init>&)>;

  // Starts the root if this rank is to, and waits for the cluster table.
  static absl::StatusOr<std::shared_ptr<Init>> Join(InitConfig config, const OnBegun& on_begun);
  Init(const Init&) = delete;
  Init& operator=(const Init&) = delete;
  ~Init();

  const InitConfig& config() const { return config_; }
  const proto::ClusterTable& table() const { return *table_; }
  // This process is a child of the one that made the init, and has none of its threads or sockets.
  bool forked() const {
    return generation_ != net::fork_generation.load(std::memory_order_relaxed);
  }

  // Runs `step` on the control thread. Run waits for that, and Post does not.
  void Post(std::function<void(RankShell&)> step);
  absl::Status Run(const std::function<void(RankShell&)>& step);
  // Gives the event to the rank core, and waits for it to complete.
  absl::StatusOr<Reply> Ask(Event event);

 private:
  explicit Init(InitConfig config) : config_(std::move(config)) {}
  absl::StatusOr<event::Listening> StartOwnRoot();

  const InitConfig config_;
  const uint32_t generation_ = net::fork_generation;
  std::optional<root::EmbeddedRoot> own_root_;
  std::shared_ptr<Runtime> runtime_;
  RankShell* shell_ = nullptr;  // Owned by the runtime.
  std::shared_ptr<const proto::ClusterTable> table_;
};

// Logs and returns the failure of a rank that could not even start its control thread or a root.
absl::Status SetupFailure(const InitConfig& config, const absl::Status& error);

}  // namespace muster::client
