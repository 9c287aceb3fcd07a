#include "client/comm/timed_call.h"

#include <unistd.h>

namespace muster::client {
namespace {

using std::chrono::nanoseconds;

// The precise clock would add a few percent to the smallest collectives. So only this many calls in
// each tick of the kernel are timed with it, and the rest with the coarse clock. That clock gives a
// whole tick to the call in which the tick ends, which is right on average.
constexpr int kPreciseCallsInTick = 16;

struct ThreadTotals {
  pid_t thread = 0;
  nanoseconds waited{};
  nanoseconds tick{};
  int calls_in_tick = 0;
};

thread_local ThreadTotals thread_totals;

nanoseconds Read(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return std::chrono::seconds(time.tv_sec) + nanoseconds(time.tv_nsec);
}

}  // namespace

TimedCall::TimedCall() : total_(&thread_totals.waited) {
  ThreadTotals& totals = thread_totals;
  nanoseconds now = Read(clock_);
  if (now != totals.tick) {
    totals.tick = now;
    totals.calls_in_tick = 0;
    totals.thread = gettid();  // Asked again, because a fork changes it.
  }
  if (++totals.calls_in_tick <= kPreciseCallsInTick) {
    clock_ = CLOCK_MONOTONIC;
    now = Read(clock_);
  }
  entry_ = {.thread = totals.thread, .time = now, .waited = totals.waited};
}

TimedCall::~TimedCall() { *total_ += Read(clock_) - entry_.time; }

}  // namespace muster::client
