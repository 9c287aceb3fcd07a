#include "client/comm/timed_call.h"

#include <sys/syscall.h>
#include <unistd.h>

namespace muster::client {
namespace {

using std::chrono::nanoseconds;

// Two readings of the clock would show in calls of a microsecond. So after this many calls within
// this time, the thread's next calls are not timed.
constexpr int kBurstCalls = 128;
constexpr std::chrono::microseconds kBurstTime(500);
constexpr int kUntimedCalls = 4096;

struct ThreadTotals {
  CallEntry latest;
  nanoseconds burst_start{};
  int burst_calls = 0;
  int untimed_calls = 0;
};

thread_local ThreadTotals thread_totals;

nanoseconds Now() { return std::chrono::steady_clock::now().time_since_epoch(); }

}  // namespace

TimedCall::TimedCall() {
  ThreadTotals& totals = thread_totals;
  CallEntry& latest = totals.latest;
  if (totals.untimed_calls > 0) {
    if (--totals.untimed_calls == 0) ++latest.stretch;
    return;
  }
  entry_ = &latest;
  latest.time = Now();
  if (latest.time - totals.burst_start > kBurstTime || totals.burst_calls == kBurstCalls) {
    totals.burst_start = latest.time;
    totals.burst_calls = 0;
    latest.thread = syscall(SYS_gettid);  // Asked again, because a fork changes it.
  }
  if (++totals.burst_calls == kBurstCalls) {
    totals.untimed_calls = kUntimedCalls;
    ++latest.stretch;
  }
}

void TimedCall::AddWait() { entry_->waited += Now() - entry_->time; }

}  // namespace muster::client
