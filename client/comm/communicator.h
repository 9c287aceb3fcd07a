// A communicator as its user's thread drives it. creation.h has the ways to make one.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <span>

#include "client/comm/init.h"
#include "client/comm/request_queue.h"

namespace muster::client {

class Communicator {
 public:
  using Result = absl::StatusOr<std::unique_ptr<Communicator>>;

  // Makes the engine of a communicator of these ranks of the init, and connects its ring. Every
  // member must give the same `id` and `ranks`.
  static Result Open(std::shared_ptr<Init> init, uint64_t id, std::vector<uint32_t> ranks,
                     Duration exec_timeout);
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  ~Communicator();

  int rank() const { return membership_.self(); }
  int size() const { return membership_.size(); }
  bool forked() const { return init_->forked(); }
  collectives::Engine& engine() const { return membership_.engine(); }
  const std::shared_ptr<Init>& init() const { return init_; }
  const Membership& membership() const { return membership_; }

  // OK, the communicator's failure, or FailedPrecondition in a forked child.
  absl::Status Check();
  absl::Status Run(const collectives::Call& call);
  struct Posted {
    Communicator* communicator;
    collectives::Call call;
  };
  static absl::Status RunGroup(std::span<const Posted> calls);

  // The request's calls have passed Validate.
  absl::Status Start(const std::shared_ptr<Request>& request, bool awaited = false);
  RequestQueue& requests() const { return *requests_; }

  absl::Status SetExecTimeout(Duration timeout);
  void Abort();
  // Says goodbye. Returns a failure that no call has reported.
  absl::Status Leave();

  // Counts, from 1, the communicators of one kind that have been made from this one, so that their
  // members can give each a new id without talking to each other. Callable from any thread.
  uint64_t CountChild(uint64_t kind);
  void Describe(int rank, muster_rank_info& info) const;
  absl::StatusOr<v1::StoreReply> Store(v1::StoreRequest request);

 private:
  Communicator(std::shared_ptr<Init> init, uint64_t id, std::vector<uint32_t> ranks, int self,
               Duration exec_timeout, std::unique_ptr<collectives::Engine> engine);

  // Runs blocking calls as requests, because other requests are open.
  [[gnu::noinline]] static absl::Status RunAsRequests(std::span<const Posted> calls);
  // Has the engine's error explained, and returns the communicator's failure.
  absl::Status Explain(const absl::Status& error);
  // The same, for a failure that is about to be returned to the user.
  absl::Status Report(const absl::Status& error);
  void AbortBecause(std::string detail);
  // This communicator's call was in a group with a call on `culprit`, which has failed.
  void FailAlong(const Communicator& culprit);

  const std::shared_ptr<Init> init_;
  Membership membership_;
  const std::shared_ptr<RequestQueue> requests_;
  std::atomic<bool> failure_reported_ = false;
  bool left_ = false;
  std::mutex children_mutex_;
  std::map<uint64_t, uint64_t> children_;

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

// The init's MUSTER_RING_ORDER, in the numbering of a communicator of these ranks of the init.
std::vector<int32_t> RingOrderAmong(const InitConfig& config, const std::vector<uint32_t>& ranks);

}  // namespace muster::client
