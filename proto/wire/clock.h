// Time as the state machines see it. They are given the current Instant, and never read a clock.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

namespace muster {

using Instant = std::chrono::steady_clock::time_point;
using Duration = std::chrono::milliseconds;

inline constexpr Instant kNever = Instant::max();

inline Duration Between(Instant from, Instant to) {
  return std::chrono::duration_cast<Duration>(to - from);
}

// For shells: the time of day, in Unix seconds.
inline double UnixNow() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

// Gives the time of day of an Instant. A loop's time stands still during a suspension, so a shell
// sets its core's Calendar anew for each event.
struct Calendar {
  Instant instant;
  double unix_seconds = 0;  // At `instant`.

  double UnixSeconds(Instant when) const {
    return unix_seconds + std::chrono::duration<double>(when - instant).count();
  }
};

// Converts a peer's or a caller's count of milliseconds. The count is capped at about 35 years, so
// that adding the result to an Instant cannot overflow.
inline Duration BoundedDuration(uint64_t milliseconds) {
  return Duration(std::min(milliseconds, uint64_t{1} << 40));
}

}  // namespace muster
