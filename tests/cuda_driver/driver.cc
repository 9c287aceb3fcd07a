// A stand-in for NVIDIA's driver, with the functions that Muster and its tests call. It is stricter
// than a GPU. The host faults if it touches device memory. Every copy runs late, on a thread of its
// stream, so that whoever relies on an order that no stream or event gives sees stale data. And the
// process aborts at a call without a context, at a copy from or to memory that is not pinned, and
// when memory is freed under a copy.

#include <sys/mman.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace {

constexpr int kInvalidValue = 1;
constexpr int kInvalidContext = 201;
constexpr int kNotReady = 600;
constexpr std::chrono::microseconds kCopyDelay(200);

[[noreturn]] void Refuse(const char* rule) {
  std::fprintf(stderr, "stand-in CUDA driver: %s\n", rule);
  std::abort();
}

class Stream {
 public:
  Stream() = default;
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream() {
    Add(nullptr);
    worker_.join();
  }

  void Add(std::function<void()> work) {
    const std::scoped_lock lock(mutex_);
    queue_.push_back(std::move(work));
    changed_.notify_all();
  }

  void Synchronize() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return queue_.empty(); });
  }

 private:
  void Work() {
    std::unique_lock lock(mutex_);
    for (;;) {
      changed_.wait(lock, [this] { return !queue_.empty(); });
      const std::function<void()> work = queue_.front();
      if (!work) return;
      lock.unlock();
      work();
      lock.lock();
      queue_.pop_front();
      changed_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> queue_;
  std::thread worker_{[this] { Work(); }};
};

struct Event {
  std::shared_ptr<std::atomic<bool>> reached = std::make_shared<std::atomic<bool>>(true);
};

struct Allocation {
  size_t bytes = 0;
  bool on_device = false;
  std::vector<std::byte> content;  // For pinned memory, the memory itself.
  std::atomic<int> copies = 0;     // Those that are queued or running.
};

struct Gpu {
  std::mutex mutex;
  std::map<const std::byte*, std::unique_ptr<Allocation>> allocations;
  std::atomic<int> handles = 0;
  Stream default_stream;
};

Gpu& TheGpu() {
  static auto* const gpu = new Gpu;
  return *gpu;
}

thread_local int contexts = 0;  // How many the thread has pushed.

void RequireContext() {
  if (contexts == 0) Refuse("a call needs a current context");
}

Stream& StreamOf(Stream* stream) {
  RequireContext();
  return stream != nullptr ? *stream : TheGpu().default_stream;
}

// One end of a copy, which keeps its allocation from being freed.
struct End {
  Allocation* allocation = nullptr;
  std::byte* data = nullptr;
};

End Locate(const std::byte* address, size_t bytes) {
  const std::scoped_lock lock(TheGpu().mutex);
  auto found = TheGpu().allocations.upper_bound(address);
  if (found == TheGpu().allocations.begin()) return {};
  --found;
  Allocation& allocation = *found->second;
  const auto offset = static_cast<size_t>(address - found->first);
  if (offset >= allocation.bytes) return {};
  if (offset + bytes > allocation.bytes) Refuse("a copy runs past the end of an allocation");
  return {&allocation, allocation.content.data() + offset};
}

int Allocate(void** out, size_t bytes, bool on_device) {
  RequireContext();
  if (bytes == 0) return kInvalidValue;
  auto allocation = std::make_unique<Allocation>();
  allocation->bytes = bytes;
  allocation->on_device = on_device;
  allocation->content.assign(bytes, std::byte{0xcd});
  *out = on_device ? mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
                   : allocation->content.data();
  const std::scoped_lock lock(TheGpu().mutex);
  TheGpu().allocations[static_cast<std::byte*>(*out)] = std::move(allocation);
  ++TheGpu().handles;
  return 0;
}

int Free(void* memory) {
  RequireContext();
  const std::scoped_lock lock(TheGpu().mutex);
  const auto entry = TheGpu().allocations.extract(static_cast<std::byte*>(memory));
  if (entry.empty()) Refuse("memory is freed that was not allocated");
  if (entry.mapped()->copies != 0) Refuse("memory is freed under a copy");
  if (entry.mapped()->on_device) munmap(memory, entry.mapped()->bytes);
  --TheGpu().handles;
  return 0;
}

template <typename T>
int Create(T** out) {
  RequireContext();
  *out = new T;
  ++TheGpu().handles;
  return 0;
}

template <typename T>
int Destroy(T* handle) {
  RequireContext();
  delete handle;
  --TheGpu().handles;
  return 0;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): these are NVIDIA's names.
#pragma GCC visibility push(default)
extern "C" {

// For tests: the streams, events and allocations that have not been freed.
int StandInHandles() { return TheGpu().handles; }

int cuInit(unsigned /*flags*/) { return 0; }

int cuGetErrorString(int error, const char** text) {
  *text = error == kInvalidContext ? "invalid device context" : "invalid argument";
  return 0;
}

int cuDevicePrimaryCtxRetain(void** context, int /*device*/) {
  *context = &TheGpu();
  return 0;
}

int cuCtxPushCurrent_v2(void* context) {
  if (context != &TheGpu()) Refuse("a context is pushed that does not exist");
  ++contexts;
  return 0;
}

int cuCtxPopCurrent_v2(void** context) {
  RequireContext();
  --contexts;
  *context = &TheGpu();
  return 0;
}

int cuStreamGetCtx(void* stream, void** context) {
  if (stream == nullptr && contexts == 0) return kInvalidContext;
  *context = &TheGpu();
  return 0;
}

int cuStreamIsCapturing(void* /*stream*/, int* status) {
  RequireContext();
  *status = 0;
  return 0;
}

int cuStreamCreate(void** out, unsigned /*flags*/) {
  return Create(reinterpret_cast<Stream**>(out));
}
int cuStreamDestroy_v2(void* stream) { return Destroy(static_cast<Stream*>(stream)); }

int cuStreamSynchronize(void* stream) {
  StreamOf(static_cast<Stream*>(stream)).Synchronize();
  return 0;
}

int cuLaunchHostFunc(void* stream, void (*function)(void*), void* argument) {
  StreamOf(static_cast<Stream*>(stream)).Add([=] { function(argument); });
  return 0;
}

int cuEventCreate(void** out, unsigned /*flags*/) { return Create(reinterpret_cast<Event**>(out)); }
int cuEventDestroy_v2(void* event) { return Destroy(static_cast<Event*>(event)); }

int cuEventRecord(void* event, void* stream) {
  auto reached = std::make_shared<std::atomic<bool>>(false);
  static_cast<Event*>(event)->reached = reached;
  StreamOf(static_cast<Stream*>(stream)).Add([reached] { *reached = true; });
  return 0;
}

int cuEventQuery(void* event) {
  RequireContext();
  return *static_cast<Event*>(event)->reached ? 0 : kNotReady;
}

int cuMemAlloc_v2(void** out, size_t bytes) { return Allocate(out, bytes, /*on_device=*/true); }
int cuMemHostAlloc(void** out, size_t bytes, unsigned /*flags*/) {
  return Allocate(out, bytes, /*on_device=*/false);
}
int cuMemFree_v2(void* memory) { return Free(memory); }
int cuMemFreeHost(void* memory) { return Free(memory); }

int cuMemcpyAsync(void* to, const void* from, size_t bytes, void* stream) {
  const End target = Locate(static_cast<std::byte*>(to), bytes);
  const End source = Locate(static_cast<const std::byte*>(from), bytes);
  if (target.allocation == nullptr || source.allocation == nullptr) {
    Refuse("a copy's memory is neither the device's nor pinned");
  }
  ++target.allocation->copies;
  ++source.allocation->copies;
  StreamOf(static_cast<Stream*>(stream)).Add([=] {
    std::this_thread::sleep_for(kCopyDelay);
    std::memcpy(target.data, source.data, bytes);
    --target.allocation->copies;
    --source.allocation->copies;
  });
  return 0;
}

}  // extern "C"
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming)
