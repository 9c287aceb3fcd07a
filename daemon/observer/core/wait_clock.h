// Adds up the time for which one rank waits in calls, and makes its Pace from that.
#pragma once

#include <chrono>
#include <deque>

#include "proto/diagnosis/pace.h"

namespace muster::observer {

// All times are those of the rank's own clock, as its journal has them.
class WaitClock {
 public:
  using Time = std::chrono::nanoseconds;

  void OnCall(Time now, uint64_t signature);
  void BeginWait(Time now);
  void EndWait(Time now);
  // How many waits have begun or ended.
  uint64_t changes() const { return changes_; }
  // The rank may have waited for a time that nobody measured.
  void Spoil() { meter_.Reset(); }

  // `starved` is as in PaceMeter::Totals.
  void Sample(Time starved);
  v1::Pace Read(uint64_t role) const;

 private:
  diagnosis::PaceMeter meter_;
  diagnosis::PaceMeter::Totals at_last_call_;
  std::deque<uint64_t> signatures_;
  Time waited_{};
  Time waiting_since_{};
  int waits_ = 0;
  uint64_t changes_ = 0;
};

}  // namespace muster::observer
