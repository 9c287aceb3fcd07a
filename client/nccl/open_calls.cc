#include "client/nccl/open_calls.h"

#include <cstddef>
#include <iterator>
#include <utility>

namespace muster::nccl {
namespace {

// Bounds the memory in a program whose calls have no KernelCh events.
constexpr size_t kMaxOpenCalls = 16384;

}  // namespace

void OpenCalls::Call::Become(muster_call_state next) {
  if (std::exchange(state, next) != next) muster_observe_update(handle, next);
}

uint64_t OpenCalls::Open(const muster_observed_call& call, uint64_t batch) {
  if (calls_.size() == kMaxOpenCalls) Finish(calls_.begin());
  calls_.emplace_hint(calls_.end(), ++last_number_,
                      Call{.handle = muster_observe_call(&call),
                           .group = call.group,
                           .batch = batch,
                           .state = call.state});
  return last_number_;
}

void OpenCalls::OnLaunched(uint64_t number, int channels) {
  const auto found = calls_.find(number);
  if (found == calls_.end()) return;
  found->second.channels = channels;
  found->second.Become(MUSTER_CALL_POSTED);
}

void OpenCalls::OnBatchLaunched(uint64_t batch) {
  // The batch's calls are the latest, but for those that other threads have made meanwhile.
  constexpr int kMaxStrangers = 256;
  int strangers = 0;
  for (auto each = calls_.rbegin(); each != calls_.rend() && strangers < kMaxStrangers; ++each) {
    Call& call = each->second;
    if (call.batch != batch) {
      ++strangers;
    } else if (call.state == MUSTER_CALL_NEEDED) {
      call.Become(MUSTER_CALL_POSTED);
    }
  }
}

void OpenCalls::OnChannelStarted(uint64_t number) {
  const auto found = calls_.find(number);
  if (found == calls_.end()) return;
  ++found->second.started;
  found->second.Become(MUSTER_CALL_WAITING);
}

void OpenCalls::OnChannelStopped(uint64_t number) {
  const auto found = calls_.find(number);
  if (found == calls_.end()) return;
  Call& call = found->second;
  if (++call.stopped < call.started) return;
  // The group's earlier batches have ended, even if their events were lost.
  for (auto earlier = calls_.begin(); earlier != found;) {
    const bool ended = earlier->second.group == call.group && earlier->second.batch < call.batch;
    earlier = ended ? Finish(earlier) : std::next(earlier);
  }
  // The remaining channels may never start: a transfer leaves out those that would carry nothing.
  if (call.stopped < call.channels) {
    call.Become(MUSTER_CALL_POSTED);
  } else {
    Finish(found);
  }
}

void OpenCalls::OnGroupClosed(uint32_t group) {
  for (auto call = calls_.begin(); call != calls_.end();) {
    call = call->second.group == group ? Finish(call) : std::next(call);
  }
}

OpenCalls::Calls::iterator OpenCalls::Finish(Calls::iterator call) {
  call->second.Become(MUSTER_CALL_DONE);
  return calls_.erase(call);
}

}  // namespace muster::nccl
