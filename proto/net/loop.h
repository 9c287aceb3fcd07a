// An event loop. Asio is slow to compile, so only loop.cc sees it.
//
// Whatever is built on a loop is used from the loop's thread, and destroyed before the loop. Any of
// these objects may be destroyed from within its own callback, and none calls back afterwards.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <thread>

#include "absl/status/statusor.h"

namespace muster::net {

using Clock = std::chrono::steady_clock;
using Callback = std::function<void()>;

class Loop {
 public:
  // ResourceExhausted when descriptors have run out.
  static absl::StatusOr<std::unique_ptr<Loop>> Create();
  Loop(const Loop&) = delete;
  Loop& operator=(const Loop&) = delete;
  ~Loop();

  // Runs callbacks on the calling thread until Stop is called.
  void Run();
  // Stop and Post may be called from any thread.
  void Stop();
  void Post(Callback callback);

 private:
  friend class Timer;
  friend class Watch;
  struct Impl;
  Loop();
  std::unique_ptr<Impl> impl_;
};

class Timer {
 public:
  explicit Timer(Loop& loop);
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;
  ~Timer();

  // A Timer has one wait at a time, so At and After replace any earlier one.
  void At(Clock::time_point when, Callback callback);
  void After(Clock::duration delay, Callback callback) {
    At(Clock::now() + delay, std::move(callback));
  }
  void Cancel();

 private:
  struct Impl;
  std::shared_ptr<Impl> impl_;
};

// One-shot waits on a descriptor, which must outlive the watch.
class Watch {
 public:
  Watch(Loop& loop, int fd);
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch();

  void OnReadable(Callback callback);
  void OnWritable(Callback callback);

 private:
  struct Impl;
  std::shared_ptr<Impl> impl_;
};

// Starts a thread with every signal blocked, so that the program's handlers never run on it.
std::thread StartThread(const char* name, Callback body);

}  // namespace muster::net
