// Turns NCCL's profiler events into calls of muster/observe.h. docs/nccl.md says what is seen.
#pragma once

#include <array>
#include <cstdint>
#include <map>

#include "client/nccl/abi.h"
#include "client/nccl/open_calls.h"
#include "client/nccl/session.h"

namespace muster::nccl {

// What NCCL keeps for an event, and gives back to stop it or to name it as a parent. It holds a
// number and no address, so it is safe to use at any later time.
struct Handle {
  enum class Kind : uint8_t {
    kNone,     // NCCL sees a null handle.
    kIgnored,  // The event's children are ignored too.
    kBatch,    // A GroupApi or Group event, with the batch's number.
    kInBatch,  // A P2pApi event, with the batch's number.
    kCall,     // With the call's number in OpenCalls.
    kChannel,  // A KernelCh event, with the call's number.
  };

  static Handle From(const void* pointer);
  void* ToPointer() const;

  Kind kind = Kind::kNone;
  uint64_t number = 0;
};

// Not thread-safe. A context is a communicator's number; events of an unknown one are ignored.
class Profiler {
 public:
  explicit Profiler(bool kernel_events) : kernel_events_(kernel_events) {}

  // The events that NCCL is to deliver. It adds their parents by itself.
  int mask() const { return kColl | kP2p | (kernel_events_ ? kKernelCh : 0); }

  // Returns the context, or 0 if the communicator is not observed.
  uint64_t Open(const Identity& identity);
  void Close(uint64_t context);

  Handle Start(uint64_t context, const EventV4& event);
  Handle Start(uint64_t context, const EventV5& event);
  void Stop(Handle handle);

 private:
  struct Communicator {
    Identity identity;
    uint32_t group = 0;
    // By muster_call_kind, the Coll::sequence that the next new call has.
    std::array<uint64_t, MUSTER_CALL_CONNECT> next_sequence{};
  };

  Handle StartCollApi(const Communicator& communicator, const CollApi& event, Handle parent);
  Handle StartColl(Communicator& communicator, const Coll& event, Handle parent);
  Handle StartP2p(const Communicator& communicator, const P2p& event, Handle parent);
  Handle StartChannel(Handle parent);
  Handle Report(const Communicator& communicator, muster_observed_call call, Handle parent);
  uint64_t BatchOf(Handle parent);

  const bool kernel_events_;
  std::map<uint64_t, Communicator> communicators_;  // By context.
  uint64_t last_context_ = 0;
  uint64_t last_batch_ = 0;
  OpenCalls calls_;
};

}  // namespace muster::nccl
