// Measures a wait in which the process keeps polling.
#pragma once

#include <algorithm>
#include <chrono>
#include <optional>

namespace muster::collectives::ofi {

using Clock = std::chrono::steady_clock;

// The time since the first reading, without that in which the process was suspended or starved.
// Such time must not use up a grace, because the process could not receive in it.
class AwakeTime {
 public:
  Clock::duration Read(Clock::time_point now) {
    total_ += std::min<Clock::duration>(now - last_.value_or(now), kLongestGap);
    last_ = now;
    return total_;
  }

 private:
  // A process that polls sleeps for 10 ms at most.
  static constexpr std::chrono::milliseconds kLongestGap{20};

  std::optional<Clock::time_point> last_;
  Clock::duration total_{0};
};

}  // namespace muster::collectives::ofi
