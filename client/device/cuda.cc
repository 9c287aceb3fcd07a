#include "client/device/cuda.h"

#include <dlfcn.h>

#include "absl/strings/str_cat.h"

namespace muster::cuda {
namespace {

// From cuda.h.
constexpr int kNotReady = 600;          // CUDA_ERROR_NOT_READY
constexpr unsigned kNonBlocking = 1;    // CU_STREAM_NON_BLOCKING
constexpr unsigned kDisableTiming = 2;  // CU_EVENT_DISABLE_TIMING
constexpr unsigned kPortable = 1;       // CU_MEMHOSTALLOC_PORTABLE

void* OpenLibrary() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library != nullptr) return library;
  // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc keeps the text for each thread.
  throw Error(absl::StrCat("GPU buffers need NVIDIA's driver: ", dlerror()));
}

template <typename... Arguments>
struct Function {
  Function(void* library, const char* symbol)
      : name(symbol), call(reinterpret_cast<int (*)(Arguments...)>(dlsym(library, symbol))) {
    if (call == nullptr) throw Error(absl::StrCat("libcuda.so.1 is too old: it lacks ", name));
  }

  const char* name;
  int (*call)(Arguments...);
};

struct Driver {
  void* library = OpenLibrary();
  Function<int, const char**> error_string{library, "cuGetErrorString"};
  Function<Context> push_context{library, "cuCtxPushCurrent_v2"};
  Function<Context*> pop_context{library, "cuCtxPopCurrent_v2"};
  Function<StreamHandle, Context*> context_of{library, "cuStreamGetCtx"};
  Function<StreamHandle, int*> is_capturing{library, "cuStreamIsCapturing"};
  Function<StreamHandle*, unsigned> create_stream{library, "cuStreamCreate"};
  Function<StreamHandle> synchronize{library, "cuStreamSynchronize"};
  Function<StreamHandle> destroy_stream{library, "cuStreamDestroy_v2"};
  Function<EventHandle*, unsigned> create_event{library, "cuEventCreate"};
  Function<EventHandle, StreamHandle> record{library, "cuEventRecord"};
  Function<EventHandle> query{library, "cuEventQuery"};
  Function<EventHandle> destroy_event{library, "cuEventDestroy_v2"};
  Function<void**, size_t, unsigned> allocate_pinned{library, "cuMemHostAlloc"};
  Function<void*> free_pinned{library, "cuMemFreeHost"};
  Function<void*, const void*, size_t, StreamHandle> copy{library, "cuMemcpyAsync"};
};

// If loading throws, the next call tries again.
const Driver& TheDriver() {
  static const Driver driver;
  return driver;
}

void Check(const char* function, int result) {
  if (result == 0) return;
  const char* text = nullptr;
  TheDriver().error_string.call(result, &text);
  throw Error(absl::StrCat(function, " failed with CUDA error ", result, ": ",
                           text != nullptr ? text : "unknown"));
}

// Calls the function with `context` current, and leaves the thread's own context as it was.
template <typename... Parameters, typename... Arguments>
int CallIn(Context context, const Function<Parameters...>& function, Arguments... arguments) {
  if (const int pushed = TheDriver().push_context.call(context); pushed != 0) return pushed;
  const int result = function.call(arguments...);
  TheDriver().pop_context.call(&context);
  return result;
}

template <typename... Parameters, typename... Arguments>
void Require(Context context, const Function<Parameters...>& function, Arguments... arguments) {
  Check(function.name, CallIn(context, function, arguments...));
}

}  // namespace

Context ContextOf(StreamHandle stream) {
  Context context = nullptr;
  Check(TheDriver().context_of.name, TheDriver().context_of.call(stream, &context));
  return context;
}

bool IsCapturing(StreamHandle stream) {
  int status = 0;
  Require(ContextOf(stream), TheDriver().is_capturing, stream, &status);
  return status != 0;
}

void Release::operator()(EventHandle event) const {
  CallIn(context, TheDriver().destroy_event, event);
}
void Release::operator()(StreamHandle stream) const {
  CallIn(context, TheDriver().destroy_stream, stream);
}
void Release::operator()(std::byte* pinned) const {
  CallIn(context, TheDriver().free_pinned, pinned);
}

Event::Event(Context context, StreamHandle stream) {
  EventHandle event = nullptr;
  Require(context, TheDriver().create_event, &event, kDisableTiming);
  event_ = {event, Release{context}};
  Require(context, TheDriver().record, event, stream);
}

bool Event::reached() const {
  const int result = CallIn(event_.get_deleter().context, TheDriver().query, event_.get());
  if (result != kNotReady) Check(TheDriver().query.name, result);
  return result == 0;
}

Stream::Stream(Context context) {
  StreamHandle stream = nullptr;
  Require(context, TheDriver().create_stream, &stream, kNonBlocking);
  stream_ = {stream, Release{context}};
}

void Stream::Copy(void* to, const void* from, size_t bytes) const {
  Require(context(), TheDriver().copy, to, from, bytes, stream_.get());
}

void Stream::Drain() const noexcept { CallIn(context(), TheDriver().synchronize, stream_.get()); }

Pinned AllocatePinned(Context context, size_t bytes) {
  void* memory = nullptr;
  Require(context, TheDriver().allocate_pinned, &memory, bytes, kPortable);
  return {static_cast<std::byte*>(memory), Release{context}};
}

}  // namespace muster::cuda
