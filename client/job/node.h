// This process's node of an elastic job: a thread that runs its shell, and blocking calls on it.
#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "client/job/hang_watch.h"
#include "client/job/node_config.h"
#include "proto/archive/user_folder.h"
#include "proto/net/fork.h"

namespace muster::client {

// One thread at a time may call NextRound, Agree and Leave. Any may call the others.
class Node {
 public:
  // Is called on the node's thread when the round of the view is over, and when more is known of
  // why.
  using OnRoundEnd = std::function<void(const lobby::View&)>;
  struct Seating {
    lobby::View view;
    std::string hosts;           // The seats', as in MUSTER_HOSTS.
    net::ForkClosedFd listener;  // On seat 0, the socket at `view.contact`.
  };

  static absl::StatusOr<std::unique_ptr<Node>> Start(NodeConfig config, OnRoundEnd on_round_end);
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  ~Node();

  // Gives nothing if the job has finished.
  absl::StatusOr<std::optional<Seating>> NextRound();
  absl::StatusOr<bool> Agree(bool yes);
  void Leave(bool finished);

  // The number of spares that wait for a seat, or why the node's round is over.
  absl::StatusOr<int> Check() const;
  lobby::View view() const;
  const NodeConfig& config() const { return config_; }
  bool forked() const { return generation_ != net::fork_generation; }

 private:
  Node(NodeConfig config, OnRoundEnd on_round_end, std::unique_ptr<net::Loop> loop);
  void Serve();
  void OnView(const lobby::View& view);
  // Runs `step` on the node's thread.
  void Post(std::function<void(lobby::Node&)> step);
  // False if `limit` has passed first. Leaves the job if the caller's cancel handle is triggered.
  bool Await(const std::function<bool()>& done, Duration limit);
  absl::Status Usable() const;

  NodeConfig config_;
  const OnRoundEnd on_round_end_;
  const uint32_t generation_ = net::fork_generation;
  const config::Variables environment_ = config::ReadEnvironment();
  const std::string desk_;
  const archive::FolderWriter folder_;
  const std::unique_ptr<net::Loop> loop_;
  // These two belong to the node's thread.
  std::optional<lobby::NodeShell> shell_;
  std::optional<HangWatch> hang_watch_;
  std::thread thread_;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  lobby::View view_;
  std::string hosts_;  // Of view_.round.
  bool voting_ =
      false;  // The node's thread has yet to cast the vote, so view_.answer is an old one.
};

}  // namespace muster::client
