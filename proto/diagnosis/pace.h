// Tells a rank that is steadily late from the ranks that wait for it. Each rank measures the share
// of its time in which it waits in no call, so no two clocks need agree. A rank that is late only
// because it waited for another has spent that time in a call, and is not named.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "proto/wire.pb.h"

namespace muster::diagnosis {

// Keeps one rank's latest windows.
class PaceMeter {
 public:
  // Totals since any fixed moment, as they stood when the rank entered its latest call. Windows
  // thus begin and end at calls.
  struct Totals {
    std::chrono::nanoseconds elapsed{};
    std::chrono::nanoseconds waited{};
    std::chrono::nanoseconds starved{};  // Stays 0 on a host with processors to spare.
    uint64_t calls = 0;
  };

  // Call this several times a second.
  void Add(const Totals& totals);
  // Forgets the windows, after a time in which the rank's waits could not be measured.
  void Reset();
  // `signatures` stands for the rank's latest calls, oldest first, and shows how long a step is.
  v1::Pace Read(std::span<const uint64_t> signatures, uint64_t role) const;

 private:
  std::vector<Totals> edges_;
};

// Whether the windows tell only of the past, for a rank that has made no call for this long.
inline bool IsStale(const v1::Pace& pace, std::chrono::nanoseconds idle) {
  return idle > std::chrono::seconds(3) + 2 * std::chrono::microseconds(pace.step_us());
}

// Ranks that make collectives together, and so wait for each other.
using PaceGroup = std::vector<std::pair<uint32_t, const v1::Pace*>>;

// A finding of cause `slow`, without hosts, if some rank is steadily late in one of the groups.
std::optional<v1::Finding> FindSlow(std::span<const PaceGroup> groups);

}  // namespace muster::diagnosis
