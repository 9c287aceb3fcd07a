#include "client/comm/membership.h"

#include <pthread.h>

#include <algorithm>
#include <set>

#include "proto/wire/clock.h"

namespace muster::client {
namespace {

// In a job past this size, a record holds few calls, so that the root can keep everyone's.
constexpr size_t kLargeJob = 1024;
constexpr size_t kCallsInLargeJob = 4;

struct Everyone {
  std::mutex mutex;
  std::set<Membership*> memberships;
};

Everyone*& All() {
  static Everyone* all = [] {
    pthread_atfork(nullptr, nullptr, [] { All() = new Everyone; });
    return new Everyone;
  }();
  return all;
}

}  // namespace

Membership::Membership(uint64_t session, uint64_t id, std::vector<uint32_t> ranks, int self,
                       std::unique_ptr<collectives::Engine> engine)
    : session_(session),
      id_(id),
      ranks_(std::move(ranks)),
      self_(self),
      engine_(std::move(engine)) {
  Claim();
  const std::lock_guard lock(All()->mutex);
  All()->memberships.insert(this);
}

Membership::~Membership() {
  const std::lock_guard lock(All()->mutex);
  All()->memberships.erase(this);
}

int Membership::Find(uint32_t init_rank) const {
  if (init_rank < ranks_.size() && ranks_[init_rank] == init_rank)
    return static_cast<int>(init_rank);
  const auto found = std::ranges::find(ranks_, init_rank);
  return found == ranks_.end() ? -1 : static_cast<int>(found - ranks_.begin());
}

uint32_t Membership::NextInRing() const {
  const auto ring = engine_->ring(0);
  return ranks_[ring[(std::ranges::find(ring, self_) - ring.begin() + 1) % ring.size()]];
}

void Membership::Claim() { thread_.store(pthread_self(), std::memory_order_relaxed); }

void Membership::Fail(absl::Status failure, v1::Finding cause) {
  if (failed()) return;
  cause_ = std::move(cause);
  failure_ = std::move(failure);
  failed_.store(true, std::memory_order_release);
  engine_->Interrupt();
}

std::chrono::milliseconds Membership::Stalled() { return Stalled(engine_->ReadFlight()); }

std::chrono::milliseconds Membership::Stalled(const collectives::Flight& flight) {
  const std::lock_guard lock(mutex_);
  const net::Clock::time_point now = net::Clock::now();
  if (std::exchange(ticks_, flight.ticks) != flight.ticks || !flight.in_call) moved_ = now;
  return Between(moved_, now);
}

v1::CommunicatorState Membership::Sample() {
  const collectives::Flight flight = engine_->ReadFlight();
  v1::CommunicatorState state;
  state.set_id(id_);
  state.set_size(ranks_.size());
  state.set_sequence(flight.sequence);
  state.set_digest(flight.digest);
  state.set_thread(thread_.load(std::memory_order_relaxed));
  state.set_stalled_ms(Stalled(flight).count());
  if (flight.in_call) state.set_current(Describe(flight.current));
  const size_t kept = flight.recent.size();
  for (size_t i = ranks_.size() > kLargeJob ? kept - std::min(kept, kCallsInLargeJob) : 0; i < kept;
       ++i) {
    state.add_recent(Describe(flight.recent[i]));
  }
  for (const collectives::LinkProgress& progress : flight.links) {
    v1::LinkState& link = *state.add_links();
    link.set_peer(ranks_[progress.peer]);
    link.set_lane(progress.lane);
    link.set_sent(progress.sent);
    link.set_received(progress.received);
    link.set_awaits_send(progress.awaits_send);
    link.set_awaits_recv(progress.awaits_recv);
  }
  return state;
}

void Membership::SampleForeign(v1::Progress& progress) const {
  const std::lock_guard lock(All()->mutex);
  for (Membership* other : All()->memberships) {
    if (other->session_ == session_ || other->thread_ != thread_ || other->failed() ||
        std::ranges::count(progress.communicators(), other->id_, &v1::CommunicatorState::id) != 0) {
      continue;
    }
    v1::CommunicatorState& state = *progress.add_communicators() = other->Sample();
    state.set_foreign(true);
    state.clear_links();
    state.clear_recent();
  }
}

}  // namespace muster::client
