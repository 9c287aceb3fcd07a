// An elastic job whose nodes are ranks: gives each round a communicator, and fails that
// communicator when the round is over.
#pragma once

#include "client/comm/communicator.h"
#include "client/job/node.h"

namespace muster::client {

class Job {
 public:
  static absl::StatusOr<std::unique_ptr<Job>> Open(const char* endpoints, int min_size,
                                                   int max_size, const muster_options* options);

  // Gives null if the job has finished.
  Communicator::Result Form();
  // For a launcher, which brings its own communicator. The round's strings last until the next
  // call.
  absl::Status NextRound(muster_round& round);
  Node& node() const { return *node_; }

 private:
  Job() = default;
  Communicator::Result FormIn(Node::Seating seating);
  void OnRoundEnd(const lobby::View& view);

  std::mutex mutex_;
  std::weak_ptr<Init> init_;  // That of `round_`.
  uint32_t round_ = 0;
  std::optional<root::EmbeddedRoot> root_;
  std::string address_;
  std::unique_ptr<Node> node_;  // Last, because its thread calls OnRoundEnd.
};

}  // namespace muster::client
