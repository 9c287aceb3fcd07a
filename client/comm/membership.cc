#include "client/comm/membership.h"

#include <algorithm>

#include "proto/diagnosis/communicator_view.h"

namespace muster::client {
namespace {

using collectives::Kind;

static_assert(collectives::kCollectiveLane == diagnosis::kCollectiveLane);
static_assert(static_cast<int>(Kind::kSend) == v1::CallRecord::SEND &&
                  static_cast<int>(Kind::kScatterV) == v1::CallRecord::SCATTER_V,
              "the engine numbers the kinds of calls as the wire does");

void Record(const collectives::Signature& call, v1::CallRecord& record) {
  record.set_kind(static_cast<v1::CallRecord::Kind>(call.kind));
  record.set_count(call.count);
  record.set_type(static_cast<uint32_t>(call.type));
  record.set_op(static_cast<uint32_t>(call.op));
  record.set_root(call.root);
}

}  // namespace

Membership::Membership(uint64_t id, std::vector<uint32_t> ranks, int self, Duration exec_timeout,
                       std::unique_ptr<collectives::Engine> engine)
    : id_(id),
      ranks_(std::move(ranks)),
      self_(self),
      exec_timeout_(exec_timeout),
      engine_(std::move(engine)) {
  Claim();
}

std::optional<int> Membership::Find(uint32_t init_rank) const {
  // In an init's first communicator, which is the largest, the two ranks are the same.
  if (init_rank < ranks_.size() && ranks_[init_rank] == init_rank)
    return static_cast<int>(init_rank);
  const auto found = std::ranges::find(ranks_, init_rank);
  if (found == ranks_.end()) return std::nullopt;
  return static_cast<int>(found - ranks_.begin());
}

uint32_t Membership::NextInRing() const {
  const auto ring = engine_->ring(0);
  return ranks_[ring[(std::ranges::find(ring, self_) - ring.begin() + 1) % ring.size()]];
}

absl::Status Membership::ConnectRing() {
  const TimedCall timed;
  absl::Status status = engine_->ConnectRing();
  connecting_ = !status.ok();
  return status;
}

void Membership::Fail(absl::Status failure) {
  if (failed()) return;
  failure_ = std::move(failure);
  failed_.store(true, std::memory_order_release);
  engine_->Interrupt();
}

CallSource::Motion Membership::ReadMotion() const {
  const collectives::Flight flight = engine_->ReadFlight();
  return {flight.in_call, flight.ticks};
}

void Membership::ReadCalls(size_t max_recent, v1::CommunicatorState& state) const {
  const bool connecting = connecting_;
  const collectives::Flight flight = engine_->ReadFlight();
  state.set_sequence(flight.sequence);
  state.set_digest(flight.digest);
  state.set_thread(thread_.load(std::memory_order_relaxed));
  if (flight.in_call && connecting) {
    state.mutable_current_call()->set_kind(v1::CallRecord::CONNECT);
  } else if (flight.in_call) {
    Record(flight.current, *state.mutable_current_call());
    state.mutable_current_call()->set_tag(flight.current_tag);
  }
  state.set_collective_open(flight.collective_open);
  state.set_can_go_on(can_go_on_);
  for (const auto& call :
       std::span(flight.recent).last(std::min(max_recent, flight.recent.size()))) {
    Record(call, *state.add_recent_calls());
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
}

}  // namespace muster::client
