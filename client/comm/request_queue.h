// A communicator's requests, and who moves them. One thread at a time takes a turn at the engine: a
// thread that waits for a request, or else the queue's own, which starts with the first request.
#pragma once

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "client/comm/membership.h"
#include "client/device/conveyor.h"
#include "collectives/operation.h"
#include "proto/net/fork.h"

namespace muster::client {

class RequestQueue;

// Calls that were started together, and how they ended.
class Request : public Cargo {
 public:
  // Copies the call, and its lists, which have `ranks` counts each.
  void Add(collectives::Call call, int ranks);
  bool done() const { return done_.load(std::memory_order_acquire); }
  // For a request that has been started.
  RequestQueue& queue() const { return *queue_; }

 private:
  friend class RequestQueue;

  std::list<std::vector<uint64_t>> counts_;
  uint64_t bytes_ = 0;  // Roughly what the calls move.
  std::shared_ptr<RequestQueue> queue_;
  std::list<std::shared_ptr<Request>>::iterator place_;  // Among the queue's open requests.
  std::vector<std::function<void()>> listeners_;
  absl::Status status_;  // Written once, before done_.
  std::atomic<bool> done_ = false;
};

// Any thread may call any method. Only Wait and Listen may be called during and after Close.
class RequestQueue : public std::enable_shared_from_this<RequestQueue> {
 public:
  // `explain` turns the engine's error into the communicator's failure. It and `membership` are
  // used until Close.
  RequestQueue(Membership& membership, std::function<absl::Status(const absl::Status&)> explain)
      : membership_(membership),
        explain_(std::move(explain)),
        conveyor_(std::in_place, membership.engine(), membership.self(), membership.size(),
                  membership.exec_timeout()) {}

  // No request is open and no thread has a turn, so a blocking call may use the engine directly.
  bool idle() const { return idle_.load(std::memory_order_acquire); }
  // Whether Outcome has given out a failure.
  bool failure_reported() const { return failure_reported_; }

  // `awaited` says that the caller is about to wait, so that no other thread need be woken.
  void Start(const std::shared_ptr<Request>& request, bool awaited = false);
  // Returns when the request is done or the timeout has passed. A timeout of 0 is not a wait, but
  // moves the requests once. FailedPrecondition in a forked child, and otherwise the outcome.
  absl::Status Wait(Request& request, std::optional<Duration> timeout = std::nullopt);
  // Calls `listener` once the request is done, which may be at once.
  absl::Status Listen(Request& request, std::function<void()> listener);
  // Runs `use` while no other thread has the engine.
  absl::Status WithEngine(const std::function<absl::Status()>& use);

  // See Conveyor.
  void SetStreamTimeout(Duration timeout);

  // Waits up to `patience` for the requests that peers may depend on, which are all but receives.
  // False if one is still open.
  bool Drain(Duration patience);
  // Fails the open requests, and ends the thread.
  void Close();

 private:
  using Clock = std::chrono::steady_clock;
  using Lock = std::unique_lock<std::mutex>;

  // A thread in Wait.
  struct Waiter {
    Request* request;
    bool can_go_on;  // See v1::CommunicatorState::can_go_on.
  };

  absl::Status CheckProcess() const;
  absl::Status Outcome(const Request& request);
  void TakeTurn(Lock& lock, Clock::time_point deadline, bool background);
  absl::Status MoveRequests(Clock::time_point deadline, bool background);
  void Finish(Request& request, const absl::Status& status);
  void EndTurn(Lock& lock);
  void ShowWaiters();
  void Disturb();
  void Rouse(bool urgent);
  void Serve();

  Membership& membership_;
  const std::function<absl::Status(const absl::Status&)> explain_;
  const pthread_t creator_ = pthread_self();
  const uint32_t generation_ = net::fork_generation;
  std::atomic<bool> idle_ = true;
  std::atomic<bool> failure_reported_ = false;
  std::atomic<bool> disturbed_ = false;  // The current turn is to end.

  std::mutex mutex_;
  std::list<std::shared_ptr<Request>> open_;
  std::vector<Request*> unposted_;  // Open, and not yet given to the engine.
  std::vector<const Waiter*> waiters_;
  int claimants_ = 0;  // Threads in WithEngine.
  bool in_turn_ = false;
  std::condition_variable turn_ended_;
  bool has_other_starters_ = false;

  // These belong to the thread that has the turn.
  std::optional<Conveyor> conveyor_;  // Until Close.
  std::vector<Request*> posting_;
  std::vector<collectives::Operation*> awaited_;
  std::vector<collectives::Operation*> finished_;
  std::vector<std::shared_ptr<Request>> retired_;

  std::thread thread_;
  std::condition_variable roused_;
  uint64_t visits_ = 0;  // Starts and waits, from which the thread sees that the program is at it.
  bool dozing_ = false;  // The thread will look again soon, without being woken.
  bool urgent_ = false;
  bool closed_ = false;
};

}  // namespace muster::client
