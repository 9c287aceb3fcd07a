#include "client/core/open_communicators.h"

#include <algorithm>

#include "proto/wire/timeouts.h"

namespace muster::client {
namespace {

// The members of a large communicator report fewer calls, so that a probe stays cheap.
constexpr size_t kLargeCommunicator = 1024;
constexpr size_t kCallsInLargeCommunicator = 4;
constexpr size_t kCalls = 32;
// Without the list, the root still finds the absent members that the links wait for.
constexpr size_t kMaxMembersBytes = size_t{64} << 10;

}  // namespace

OpenCommunicator::OpenCommunicator(const event::Open& open, uint32_t rank, Instant now)
    : neighbours(open.members),
      id_(open.communicator),
      members_(open.members),
      own_rank_(std::ranges::find(members_, rank) - members_.begin()),
      source_(*open.source),
      exec_timeout_(open.exec_timeout),
      moved_(now) {}

Duration OpenCommunicator::Waited(Instant now) {
  const CallSource::Motion motion = source_.ReadMotion();
  if (std::exchange(ticks_, motion.ticks) != motion.ticks || !motion.in_call) moved_ = now;
  return Between(moved_, now);
}

v1::CommunicatorState OpenCommunicator::Sample(Instant now) {
  v1::CommunicatorState state;
  state.set_id(id_);
  state.set_size(members_.size());
  state.set_own_rank(own_rank_);
  source_.ReadCalls(members_.size() > kLargeCommunicator ? kCallsInLargeCommunicator : kCalls,
                    state);
  // The wait is read second, so that a call which moves in between is not taken for stalled.
  const Duration waited = Waited(now);
  state.set_stalled_ms(waited.count());
  if (waited >= timeouts::kStalled && state.current_call().kind() == v1::CallRecord::CONNECT) {
    std::string members = proto::RankSet::Of({members_.begin(), members_.end()}).ToString();
    if (members.size() <= kMaxMembersBytes) state.set_members(std::move(members));
  }
  return state;
}

}  // namespace muster::client
