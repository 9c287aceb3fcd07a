// The part of NVIDIA's driver that copies memory, loaded on first use so that nothing needs CUDA to
// build or run. A function here throws Error if the driver fails.
#pragma once

#include <cstddef>
#include <memory>
#include <stdexcept>

namespace muster::cuda {

class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The driver's own handles, which only the driver can look into.
using Context = struct OpaqueContext*;
using StreamHandle = struct OpaqueStream*;
using EventHandle = struct OpaqueEvent*;

// Null stands for the default stream of the calling thread's context.
Context ContextOf(StreamHandle stream);
// Whether the stream's work is being recorded into a graph instead of run.
bool IsCapturing(StreamHandle stream);

// Each of these frees its resource in the context that the resource was made in.
struct Release {
  Context context = nullptr;
  void operator()(EventHandle event) const;
  void operator()(StreamHandle stream) const;
  void operator()(std::byte* pinned) const;
};

// A point in a stream's work.
class Event {
 public:
  // The point after all that the stream has been given so far.
  Event(Context context, StreamHandle stream);
  bool reached() const;

 private:
  std::unique_ptr<OpaqueEvent, Release> event_;
};

// A stream that neither waits for the default stream nor holds it up.
class Stream {
 public:
  explicit Stream(Context context);
  void Copy(void* to, const void* from, size_t bytes) const;
  Event Mark() const { return {context(), stream_.get()}; }
  // Waits for the copies, and ignores a failure: a stream that has failed copies no more.
  void Drain() const noexcept;

 private:
  Context context() const { return stream_.get_deleter().context; }

  std::unique_ptr<OpaqueStream, Release> stream_;
};

// Host memory that the GPU reads and writes by itself.
using Pinned = std::unique_ptr<std::byte, Release>;
Pinned AllocatePinned(Context context, size_t bytes);

}  // namespace muster::cuda
