#include "client/comm/request_queue.h"

#include <algorithm>
#include <exception>
#include <numeric>
#include <utility>

#include "client/core/failure.h"
#include "proto/net/loop.h"

namespace muster::client {
namespace {

using collectives::Kind;
using collectives::Operation;

// A request is mostly waited for at once, and handing it to a thread and back costs some 50 us. So
// a small request gets one pass from its caller, and the queue's thread is not woken for it. That
// thread dozes for this long, and takes over when it finds that the program has neither started nor
// waited meanwhile.
constexpr std::chrono::microseconds kDoze(500);
constexpr uint64_t kMostSmallBytes = uint64_t{4} << 20;
// Built for glibc 2.28, a condition variable converts its deadline to the system's clock. A far
// deadline overflows there, and the wait then returns at once, without giving up the lock.
constexpr std::chrono::hours kLongestWait(1);

bool OnlyReceives(const std::shared_ptr<Request>& request) {
  return std::ranges::all_of(request->parts, [](const Operation::Part& part) {
    return part.call.signature.kind == Kind::kRecv;
  });
}

}  // namespace

void Request::Add(collectives::Call call, int ranks) {
  uint64_t elements = call.signature.count;
  for (const uint64_t** list : {&call.send_counts, &call.recv_counts}) {
    if (*list == nullptr) continue;
    *list = counts_.emplace_back(*list, *list + ranks).data();
    elements = std::max(elements, std::reduce(*list, *list + ranks));
  }
  bytes_ += elements * SizeOf(call.signature.type);
  parts.push_back({call});
}

void RequestQueue::Start(const std::shared_ptr<Request>& request, bool awaited) {
  Lock lock(mutex_);
  if (!thread_.joinable()) thread_ = net::StartThread("muster-requests", [this] { Serve(); });
  // Nothing may throw once the request is open.
  if (unposted_.size() == unposted_.capacity()) unposted_.reserve((2 * unposted_.size()) + 1);
  request->queue_ = shared_from_this();
  request->place_ = open_.insert(open_.end(), request);
  unposted_.push_back(request.get());
  idle_.store(false, std::memory_order_relaxed);
  has_other_starters_ = has_other_starters_ || pthread_equal(creator_, pthread_self()) == 0;
  ++visits_;
  if (awaited) return;
  const bool small = request->device_calls.empty() && request->bytes_ <= kMostSmallBytes;
  if (in_turn_) {
    Disturb();
  } else if (small && open_.size() == 1) {
    TakeTurn(lock, Clock::time_point(), /*background=*/false);
  }
  Rouse(/*urgent=*/!small);
}

absl::Status RequestQueue::Wait(Request& request, std::optional<Duration> timeout) {
  if (request.done()) return Outcome(request);
  if (absl::Status status = CheckProcess(); !status.ok()) return status;
  Lock lock(mutex_);
  if (timeout == Duration(0)) {
    if (!in_turn_ && !closed_ && !request.done())
      TakeTurn(lock, Clock::time_point(), /*background=*/false);
    Rouse(/*urgent=*/false);
    return Outcome(request);
  }
  if (request.done()) return Outcome(request);
  const TimedCall timed;
  membership_.Enter(timed);
  const Clock::time_point deadline = timeout ? Clock::now() + *timeout : Clock::time_point::max();
  const Waiter waiter{&request, timeout || pthread_equal(creator_, pthread_self()) == 0};
  waiters_.push_back(&waiter);
  if (in_turn_) Disturb();
  do {
    if (in_turn_ || claimants_ != 0 || closed_) {
      turn_ended_.wait_until(lock, std::min(deadline, Clock::now() + kLongestWait));
    } else {
      TakeTurn(lock, deadline, /*background=*/false);
    }
  } while (!request.done() && Clock::now() < deadline);
  std::erase(waiters_, &waiter);
  if (!request.done() && in_turn_) Disturb();
  if (!request.done() && !in_turn_) ShowWaiters();
  ++visits_;
  Rouse(/*urgent=*/false);
  return Outcome(request);
}

absl::Status RequestQueue::CheckProcess() const {
  if (generation_ == net::fork_generation) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "the request belongs to the process that this one was forked from");
}

absl::Status RequestQueue::Outcome(const Request& request) {
  if (!request.done() || request.status_.ok()) return absl::OkStatus();
  failure_reported_ = true;
  return request.status_;
}

absl::Status RequestQueue::Listen(Request& request, std::function<void()> listener) {
  if (absl::Status status = CheckProcess(); !status.ok()) return status;
  Lock lock(mutex_);
  if (request.done()) {
    lock.unlock();
    listener();
  } else {
    request.listeners_.push_back(std::move(listener));
    Rouse(/*urgent=*/true);
  }
  return absl::OkStatus();
}

absl::Status RequestQueue::WithEngine(const std::function<absl::Status()>& use) {
  Lock lock(mutex_);
  ++claimants_;
  if (in_turn_) Disturb();
  turn_ended_.wait(lock, [this] { return !in_turn_; });
  --claimants_;
  // The others wake only when the lock is given up, which is after `use`.
  turn_ended_.notify_all();
  Rouse(/*urgent=*/false);
  return use();
}

void RequestQueue::SetStreamTimeout(Duration timeout) {
  const Lock lock(mutex_);
  if (conveyor_) conveyor_->set_stream_timeout(timeout);
}

bool RequestQueue::Drain(Duration patience) {
  const Clock::time_point deadline = Clock::now() + patience;
  for (;;) {
    Lock lock(mutex_);
    const auto duty = std::ranges::find_if_not(open_, OnlyReceives);
    if (duty == open_.end()) return true;
    const auto left = std::chrono::ceil<Duration>(deadline - Clock::now());
    if (left <= Duration(0)) return false;
    // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): the entry goes when it finishes.
    const std::shared_ptr<Request> request = *duty;
    lock.unlock();
    const bool reported = failure_reported_;
    Wait(*request, left).IgnoreError();
    failure_reported_ = reported;
  }
}

void RequestQueue::Close() {
  Lock lock(mutex_);
  closed_ = true;
  if (!thread_.joinable()) return;
  Disturb();
  roused_.notify_one();
  lock.unlock();
  thread_.join();
  lock.lock();
  turn_ended_.wait(lock, [this] { return !in_turn_; });
  // If the communicator has failed, this turn makes the engine let go of the buffers.
  if (!open_.empty()) TakeTurn(lock, Clock::time_point(), /*background=*/false);
  in_turn_ = true;
  conveyor_->Clear();
  conveyor_.reset();
  while (!open_.empty()) {
    Finish(*open_.front(),
           MakeFailure(MUSTER_ABORTED,
                       "the communicator was destroyed before the request had finished"));
  }
  EndTurn(lock);
}

void RequestQueue::TakeTurn(Lock& lock, Clock::time_point deadline, bool background) {
  in_turn_ = true;
  disturbed_.store(false, std::memory_order_relaxed);
  posting_.swap(unposted_);
  ShowWaiters();
  lock.unlock();
  const absl::Status status = MoveRequests(deadline, background);
  lock.lock();
  posting_.clear();
  for (Operation* operation : finished_)
    Finish(static_cast<Request&>(*operation), absl::OkStatus());
  finished_.clear();
  if (!status.ok()) unposted_.clear();
  while (!status.ok() && !open_.empty()) Finish(*open_.front(), status);
  EndTurn(lock);
}

absl::Status RequestQueue::MoveRequests(Clock::time_point deadline, bool background) {
  collectives::Engine& engine = membership_.engine();
  absl::Status status;
  try {
    for (Request* request : posting_) conveyor_->Start(*request);
    status = conveyor_->Advance({disturbed_, deadline, background}, finished_);
  } catch (const std::exception& error) {
    status = absl::InternalError(error.what());
  }
  if (status.ok()) return status;
  // The error may not be the engine's own, and the engine has to let go of the buffers too.
  engine.Interrupt();
  engine.Advance({disturbed_}, finished_).IgnoreError();
  conveyor_->Clear();
  return explain_(status);
}

void RequestQueue::Finish(Request& request, const absl::Status& status) {
  request.status_ = status;
  request.done_.store(true, std::memory_order_release);
  retired_.push_back(std::move(*request.place_));
  open_.erase(request.place_);
}

// Listeners run within the turn, so that a request which one of them starts cannot finish, and call
// a further listener, from inside the first.
void RequestQueue::EndTurn(Lock& lock) {
  if (!retired_.empty()) ShowWaiters();
  for (const std::shared_ptr<Request>& request : retired_) {
    if (request->listeners_.empty()) continue;
    lock.unlock();
    for (const std::function<void()>& listener : request->listeners_) listener();
    lock.lock();
  }
  retired_.clear();
  in_turn_ = false;
  if (open_.empty()) idle_.store(true, std::memory_order_release);
  turn_ended_.notify_all();
}

// No other thread has the turn.
void RequestQueue::ShowWaiters() {
  bool can_go_on = has_other_starters_;
  awaited_.clear();
  for (const Waiter* waiter : waiters_) {
    if (waiter->request->done()) continue;
    awaited_.push_back(waiter->request);
    can_go_on = can_go_on || waiter->can_go_on;
  }
  membership_.set_can_go_on(can_go_on);
  membership_.engine().Await(awaited_);
}

void RequestQueue::Disturb() {
  disturbed_.store(true, std::memory_order_relaxed);
  membership_.engine().Wake();
}

// Sees to it that the queue's thread will move the open requests, if no waiter does.
void RequestQueue::Rouse(bool urgent) {
  if (open_.empty()) return;
  urgent_ = urgent_ || urgent;
  if (urgent || !dozing_) roused_.notify_one();
}

void RequestQueue::Serve() {
  Lock lock(mutex_);
  uint64_t seen = visits_;
  while (!closed_) {
    const bool visited = std::exchange(seen, visits_) != visits_;
    const bool needed = !open_.empty() && waiters_.empty() && claimants_ == 0 && !in_turn_;
    if (std::exchange(urgent_, false) ? needed : needed && !visited) {
      TakeTurn(lock, Clock::time_point::max(), /*background=*/true);
      urgent_ = true;  // The thread goes on for as long as no waiter takes over.
    } else if (visited) {
      dozing_ = true;
      roused_.wait_for(lock, kDoze);
      dozing_ = false;
    } else {
      roused_.wait(lock);
    }
  }
}

}  // namespace muster::client
