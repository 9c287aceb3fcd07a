// The entry points that NCCL looks up. NCCL calls them from several threads, and always gets
// success, because a job must not fail for its observer's sake.
#include <atomic>
#include <bit>
#include <cstdint>
#include <exception>
#include <mutex>

#include "client/nccl/abi.h"
#include "client/nccl/profiler.h"
#include "client/nccl/session.h"

namespace muster::nccl {
namespace {

struct Shared {
  std::mutex mutex;
  Profiler profiler{WantsKernelEvents()};
};

// Never destroyed, because NCCL's threads may outlive the process's exit handlers.
Shared& TheShared() {
  static auto* const shared = new Shared;
  return *shared;
}

// Lack of memory is the only cause of an exception, and costs no more than one event.
template <typename Step>
Result Guarded(const Step& step) noexcept {
  try {
    step(TheShared());
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
  }
  return kSuccess;
}

// No step waits for anything, so the lock is held only briefly.
template <typename Step>
Result WithProfiler(const Step& step) noexcept {
  return Guarded([&](Shared& shared) {
    const std::lock_guard lock(shared.mutex);
    step(shared.profiler);
  });
}

// NOLINTNEXTLINE(readability-non-const-parameter): `mask` is written through std::atomic_ref.
Result InitV5(void** context, uint64_t hash, int* mask, const char* /*name*/, int nodes, int size,
              int rank, void* /*logger*/) {
  *context = nullptr;
  const Identity identity = {.hash = hash, .nodes = nodes, .size = size, .rank = rank};
  return Guarded([&](Shared& shared) {
    // This may start the observer's process, so the events of other communicators do not wait.
    if (!JoinJob(identity)) return;
    const std::lock_guard lock(shared.mutex);
    *context = std::bit_cast<void*>(shared.profiler.Open(identity));
    // The mask is the whole process's, and other threads are reading it.
    if (*context != nullptr) std::atomic_ref(*mask).store(shared.profiler.mask());
  });
}

Result InitV4(void** context, int* mask, const char* name, uint64_t hash, int nodes, int size,
              int rank, void* logger) {
  return InitV5(context, hash, mask, name, nodes, size, rank, logger);
}

template <typename Event>
Result StartEvent(void* context, void** handle, const Event* event) {
  *handle = nullptr;
  return WithProfiler([&](Profiler& profiler) {
    *handle = profiler.Start(std::bit_cast<uint64_t>(context), *event).ToPointer();
  });
}

Result StopEvent(void* handle) {
  return WithProfiler([&](Profiler& profiler) { profiler.Stop(Handle::From(handle)); });
}

Result RecordEventState(void* /*handle*/, int /*state*/, void* /*arguments*/) { return kSuccess; }

Result Finalize(void* context) {
  return WithProfiler(
      [&](Profiler& profiler) { profiler.Close(std::bit_cast<uint64_t>(context)); });
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): NCCL gives the names.
extern "C" {
[[gnu::visibility("default")]] ProfilerV4 ncclProfiler_v4 = {
    "muster", InitV4, StartEvent<EventV4>, StopEvent, RecordEventState, Finalize};
[[gnu::visibility("default")]] ProfilerV5 ncclProfiler_v5 = {
    "muster", InitV5, StartEvent<EventV5>, StopEvent, RecordEventState, Finalize};
}
// NOLINTEND(readability-identifier-naming)

}  // namespace muster::nccl
