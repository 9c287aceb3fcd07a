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

  // The loop's time, which stands still while the loop is suspended or starved, so that such time
  // counts against nobody for whom the loop waits. Timers and state machines go by it. It falls
  // behind Clock, so never compare the two.
  Clock::time_point now();

 private:
  friend class Resumption;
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

  // A Timer has one wait at a time, so At and After replace any earlier one. `when` is a time of
  // Loop::now.
  void At(Clock::time_point when, Callback callback);
  void After(Clock::duration delay, Callback callback);
  void Cancel();

 private:
  struct Impl;
  std::shared_ptr<Impl> impl_;
};

// Calls back whenever the loop runs again after its time has stood still, and says for how long.
class Resumption {
 public:
  using Listener = std::function<void(Clock::duration asleep)>;
  Resumption(Loop& loop, Listener listener);

 private:
  const std::shared_ptr<Listener> listener_;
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
