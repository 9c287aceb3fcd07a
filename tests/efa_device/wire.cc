#include "tests/efa_device/wire.h"

#include <algorithm>
#include <cmath>

namespace muster::efa_device {
namespace {

int64_t Extend(std::atomic<int64_t>& booked, int64_t now, int64_t duration) {
  int64_t before = booked;
  while (!booked.compare_exchange_weak(before, std::max(before, now) + duration)) {
  }
  return std::max(before, now) + duration;
}

// A packet overtakes the reads that are booked, and later reads pay for its time.
int64_t BookLane(SharedLane& lane, bool is_packet, int64_t now, int64_t duration) {
  const int64_t behind_all = Extend(lane.for_all, now, duration);
  return is_packet ? Extend(lane.for_packets, now, duration) : behind_all;
}

}  // namespace

Clock::time_point Book(const Transfer& transfer, const Settings& settings, Clock::time_point now) {
  if (settings.rate == 0) return now + settings.latency;
  const int64_t start = std::chrono::nanoseconds(now.time_since_epoch()).count();
  const auto duration = static_cast<int64_t>(std::ceil(transfer.bytes * 1e9 / settings.rate));
  const int64_t end = std::max(BookLane(transfer.from.out, transfer.is_packet, start, duration),
                               BookLane(transfer.to.in, transfer.is_packet, start, duration));
  return Clock::time_point(std::chrono::nanoseconds(end)) + settings.latency;
}

}  // namespace muster::efa_device
