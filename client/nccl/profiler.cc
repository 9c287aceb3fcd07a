#include "client/nccl/profiler.h"

#include <algorithm>
#include <bit>
#include <optional>
#include <string>

#include "client/nccl/describe.h"

namespace muster::nccl {
namespace {

using Kind = Handle::Kind;

constexpr unsigned kKindBits = 3;
constexpr Handle kIgnored = {.kind = Kind::kIgnored};
// Above the address of any stream.
constexpr uint64_t kQueuesOfGroups = uint64_t{1} << 63U;

}  // namespace

Handle Handle::From(const void* pointer) {
  const auto bits = std::bit_cast<uint64_t>(pointer);
  return {.kind = static_cast<Kind>(bits % (1U << kKindBits)), .number = bits >> kKindBits};
}

void* Handle::ToPointer() const {
  return std::bit_cast<void*>(number << kKindBits | static_cast<uint64_t>(kind));
}

uint64_t Profiler::Open(const Identity& identity) {
  if (identity.size == 1) return 0;
  // To the observer a process is one rank, so it cannot hold two places in a group.
  if (std::ranges::any_of(communicators_, [&](const auto& each) {
        const Identity& other = each.second.identity;
        return other.hash == identity.hash && other.rank != identity.rank;
      })) {
    StepAside("this process has several ranks of one NCCL communicator");
    communicators_.clear();
    return 0;
  }

  const std::string name = identity.Name();
  const muster_observed_group group = {.size = sizeof group,
                                       .name = name.c_str(),
                                       .count = identity.size,
                                       .position = identity.rank,
                                       .blind = kernel_events_ ? 0 : 1};
  const uint32_t handle = muster_observe_group(&group);
  if (handle == 0) return 0;
  communicators_[++last_context_] = {.identity = identity, .group = handle};
  return last_context_;
}

void Profiler::Close(uint64_t context) {
  if (const auto closed = communicators_.extract(context)) {
    calls_.OnGroupClosed(closed.mapped().group);
  }
}

Handle Profiler::Start(uint64_t context, const EventV4& event) {
  const auto found = communicators_.find(context);
  if (found == communicators_.end()) return {};
  const Handle parent = Handle::From(event.parent);
  switch (event.type) {
    case kGroup:
      return {.kind = Kind::kBatch, .number = ++last_batch_};
    case kColl:
      return StartColl(found->second, event.coll, parent);
    case kP2p:
      return StartP2p(found->second, event.p2p, parent);
    case kKernelCh:
      return StartChannel(parent);
    default:  // Such as a ProxyOp, whose parent may be another process's.
      return {};
  }
}

Handle Profiler::Start(uint64_t context, const EventV5& event) {
  // A GroupApi event has the context of its first call, and covers other communicators too.
  if (event.type == kGroupApi) return {.kind = Kind::kBatch, .number = ++last_batch_};
  const auto found = communicators_.find(context);
  if (found == communicators_.end()) return {};
  const Handle parent = Handle::From(event.parent);
  switch (event.type) {
    case kCollApi:
      return StartCollApi(found->second, event.coll_api, parent);
    case kP2pApi:  // It has no peer, so the transfer is reported at its P2p event.
      if (event.p2p_api.captured) return kIgnored;
      return {.kind = Kind::kInBatch, .number = BatchOf(parent)};
    case kColl:
      return StartColl(found->second, event.coll, parent);
    case kP2p:
      return StartP2p(found->second, event.p2p, parent);
    case kKernelCh:
      return StartChannel(parent);
    default:
      return {};
  }
}

void Profiler::Stop(Handle handle) {
  if (handle.kind == Kind::kBatch) calls_.OnBatchLaunched(handle.number);
  if (handle.kind == Kind::kChannel) calls_.OnChannelStopped(handle.number);
}

// Only this event comes before NCCL connects the ranks, in which it may wait for an absent one.
Handle Profiler::StartCollApi(const Communicator& communicator, const CollApi& event,
                              Handle parent) {
  std::optional call = Describe(event.function, event.count, event.datatype, event.root);
  // A captured call does not run now, and its replays show only on ranks that use the network.
  if (!call || event.captured) return kIgnored;
  call->queue = QueueOf(event.stream);
  return Report(communicator, *call, parent);
}

Handle Profiler::StartColl(Communicator& communicator, const Coll& event, Handle parent) {
  Handle handle = parent;
  if (parent.kind != Kind::kCall && parent.kind != Kind::kIgnored) {
    // No CollApi event has told of the call, as in version 4, so the call may be a captured one.
    std::optional call = Describe(event.function, event.count, event.datatype, event.root);
    if (!call) return kIgnored;
    if (!kernel_events_) {
      // Ranks that use the network see each replay of a graph, and the others only its capture.
      // Neither advances the sequence, so all ranks count alike if each number counts once.
      uint64_t& next = communicator.next_sequence[call->kind];
      if (event.sequence < next) return kIgnored;
      next = event.sequence + 1;
      // One number may still stand for a captured call here, and for the next call elsewhere.
      if (communicator.identity.nodes > 1) {
        call->count = call->peer = -1;
        call->dtype = nullptr;
      }
    }
    handle = Report(communicator, *call, parent);
  }
  if (handle.kind == Kind::kCall) calls_.OnLaunched(handle.number, event.channels);
  return handle;
}

Handle Profiler::StartP2p(const Communicator& communicator, const P2p& event, Handle parent) {
  std::optional call = Describe(event.function, event.count, event.datatype, event.peer);
  // A copy to oneself, and a transfer of nothing, wait for nobody and have no KernelCh event.
  if (!call || parent.kind == Kind::kIgnored || event.peer == communicator.identity.rank ||
      event.count == 0) {
    return kIgnored;
  }
  if (kernel_events_) call->state = MUSTER_CALL_POSTED;
  const Handle handle = Report(communicator, *call, parent);
  if (handle.kind == Kind::kCall) calls_.OnLaunched(handle.number, event.channels);
  return handle;
}

Handle Profiler::StartChannel(Handle parent) {
  if (parent.kind != Kind::kCall) return {};
  calls_.OnChannelStarted(parent.number);
  return {.kind = Kind::kChannel, .number = parent.number};
}

Handle Profiler::Report(const Communicator& communicator, muster_observed_call call,
                        Handle parent) {
  call.group = communicator.group;
  // Whatever their streams, NCCL runs a communicator's kernels one after another.
  if (call.queue == 0) call.queue = kQueuesOfGroups + communicator.group;
  if (kernel_events_) return {.kind = Kind::kCall, .number = calls_.Open(call, BatchOf(parent))};
  muster_observe_call(&call);
  return kIgnored;
}

uint64_t Profiler::BatchOf(Handle parent) {
  const bool known = parent.kind == Kind::kBatch || parent.kind == Kind::kInBatch;
  return known ? parent.number : ++last_batch_;
}

}  // namespace muster::nccl
