#include <algorithm>
#include <span>

#include "client/capi/boundary.h"
#include "client/observe/recorder.h"

using muster::client::Guard;
using muster::client::Recorder;

namespace {

// A later release's struct is longer, and this release ignores the rest.
template <typename Struct>
bool IsWhole(const Struct* given) {
  return given != nullptr && given->size >= sizeof(Struct);
}

bool IsState(muster_call_state state) {
  return muster::v1::ObservedCall::State_IsValid(static_cast<int>(state));
}

// Runs `body` on the process's recorder, and returns its result, or 0 if that throws.
template <typename Body>
uint64_t Record(const char* function, const Body& body) noexcept {
  uint64_t handle = 0;
  Guard(function, [&] {
    handle = body(Recorder::OfThisProcess());
    return absl::OkStatus();
  });
  return handle;
}

}  // namespace

muster_status muster_observe_start(const muster_observed_job* job) {
  return Guard(__func__, [&] {
    if (job == nullptr || IsWhole(job)) return Recorder::OfThisProcess().Start(job);
    return absl::InvalidArgumentError("job.size is not sizeof(muster_observed_job)");
  });
}

void muster_observe_end(const char* error) {
  Record(__func__, [&](Recorder& recorder) {
    recorder.End(error);
    return 0;
  });
}

uint32_t muster_observe_group(const muster_observed_group* group) {
  if (!IsWhole(group) || group->position < 0 || group->position >= group->count ||
      group->count > muster::config::kMaxWorldSize) {
    return 0;
  }
  const std::span ranks(group->ranks, group->ranks == nullptr ? 0 : group->count);
  const auto is_rank = [](int32_t r) { return r >= 0 && r < muster::config::kMaxWorldSize; };
  if (!std::ranges::all_of(ranks, is_rank)) return 0;
  return Record(__func__, [&](Recorder& recorder) { return recorder.Group(*group); });
}

uint64_t muster_observe_call(const muster_observed_call* call) {
  if (!IsWhole(call) || call->group == 0 || !IsState(call->state) ||
      !muster::v1::CallShape::Kind_IsValid(static_cast<int>(call->kind))) {
    return 0;
  }
  return Record(__func__, [&](Recorder& recorder) { return recorder.Call(*call); });
}

void muster_observe_update(uint64_t call, muster_call_state state) {
  if (call == 0 || !IsState(state)) return;
  Record(__func__, [&](Recorder& recorder) {
    recorder.Update(call, state);
    return 0;
  });
}
