// A communicator as its user's thread drives it.
#pragma once

#include <memory>
#include <mutex>
#include <span>

#include "client/comm/control_thread.h"

namespace muster::client {

// Starts a root in this process.
absl::StatusOr<muster_root_info> StartRoot(const muster_options* options);

class Communicator {
 public:
  using Result = absl::StatusOr<std::unique_ptr<Communicator>>;

  static Result Init(InitConfig init);
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  ~Communicator();

  int rank() const { return membership_->self(); }
  int size() const { return membership_->size(); }
  bool forked() const { return session_->forked(); }
  collectives::Engine& engine() const { return membership_->engine(); }

  // OK, the communicator's failure, or FailedPrecondition in a forked child.
  absl::Status Check();
  absl::Status Run(const collectives::Call& call);
  struct Posted {
    Communicator* communicator;
    collectives::Call call;
  };
  static absl::Status RunGroup(std::span<const Posted> calls);

  // Null for MUSTER_SPLIT_NOCOLOR.
  Result Split(int color, int key);
  Result Shrink(std::span<const int> excluded);
  void Abort();
  // Says goodbye. Returns a failure that no call has reported.
  absl::Status Leave();

  void Describe(int rank, muster_rank_info& info) const;
  absl::StatusOr<v1::StoreReply> Store(v1::StoreRequest request);

 private:
  Communicator(std::shared_ptr<ControlThread> session, Control::TablePtr table)
      : session_(std::move(session)), table_(std::move(table)) {}

  // Makes the engine, and connects its ring.
  absl::Status Open(uint64_t id, std::vector<uint32_t> ranks, int self);
  // Turns the engine's error into the job's.
  absl::Status Explain(const absl::Status& error);
  // Its call was in a group with one of `culprit`, which has failed.
  void FailAlong(const Communicator& culprit);
  // The init's ring order, in the numbering of a communicator of these ranks.
  std::vector<int32_t> RingOrder(const std::vector<uint32_t>& ranks) const;

  const std::shared_ptr<ControlThread> session_;
  const Control::TablePtr table_;
  std::unique_ptr<Membership> membership_;
  std::atomic<bool> failure_reported_ = false;
  uint64_t splits_ = 0;
  std::map<uint64_t, int> shrinks_;  // How often each set of survivors has been tried.

  // What Describe gives, worked out on its first call.
  struct Places {
    std::vector<int32_t> domains;
    std::vector<int32_t> local_ranks;
    std::vector<int32_t> local_sizes;    // By domain.
    std::vector<std::string> addresses;  // By the table's host.
  };
  mutable std::once_flag places_once_;
  mutable Places places_;
};

}  // namespace muster::client
