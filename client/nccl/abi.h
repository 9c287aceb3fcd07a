// Versions 4 and 5 of NCCL's profiler interface, whose headers NCCL does not install. Only the
// members that the plugin reads are declared; the layouts are those of NCCL 2.27 to 2.30.
#pragma once

#include <cstddef>
#include <cstdint>

namespace muster::nccl {

using Result = int;
inline constexpr Result kSuccess = 0;

// The types of events, which are also the bits of the mask.
inline constexpr int kGroup = 1;  // One kernel's launch.
inline constexpr int kColl = 2;
inline constexpr int kP2p = 4;
inline constexpr int kKernelCh = 64;   // One call's work on one channel of the GPU.
inline constexpr int kGroupApi = 256;  // From here on, only in version 5.
inline constexpr int kCollApi = 512;
inline constexpr int kP2pApi = 1024;

struct Coll {
  uint64_t sequence;  // Counts the calls of this function only.
  const char* function;
  const void* send_buffer;
  void* receive_buffer;
  size_t count;
  int root;
  const char* datatype;
  uint8_t channels;
};

struct P2p {
  const char* function;
  void* buffer;
  const char* datatype;
  size_t count;
  int peer;
  uint8_t channels;
};

struct CollApi {
  const char* function;
  size_t count;
  const char* datatype;
  int root;
  void* stream;
  bool captured;  // Into a CUDA graph.
};

struct P2pApi {
  const char* function;
  size_t count;
  const char* datatype;
  void* stream;
  bool captured;
};

// The versions differ only in the width of `type`. In version 4, the bytes after it are arbitrary.
template <typename Type>
struct Event {
  Type type;
  void* parent;
  int rank;
  union {
    Coll coll;
    P2p p2p;
    CollApi coll_api;
    P2pApi p2p_api;
  };
};
using EventV4 = Event<uint8_t>;
using EventV5 = Event<uint64_t>;
static_assert(offsetof(EventV4, coll) == 24 && offsetof(EventV5, coll) == 24);

struct ProfilerV4 {
  const char* name;
  Result (*init)(void** context, int* mask, const char* name, uint64_t hash, int nodes, int size,
                 int rank, void* logger);
  Result (*start_event)(void* context, void** handle, const EventV4* event);
  Result (*stop_event)(void* handle);
  Result (*record_event_state)(void* handle, int state, void* arguments);
  Result (*finalize)(void* context);
};

struct ProfilerV5 {
  const char* name;
  Result (*init)(void** context, uint64_t hash, int* mask, const char* name, int nodes, int size,
                 int rank, void* logger);
  Result (*start_event)(void* context, void** handle, const EventV5* event);
  Result (*stop_event)(void* handle);
  Result (*record_event_state)(void* handle, int state, void* arguments);
  Result (*finalize)(void* context);
};

}  // namespace muster::nccl
