// The modelled link. A transfer books its time when it is posted, so a thread that wakes late
// delays that transfer alone, and the link's clock does not drift.
#pragma once

#include <chrono>
#include <cstdint>

#include "tests/efa_device/settings.h"
#include "tests/efa_device/state.h"

namespace muster::efa_device {

using Clock = std::chrono::steady_clock;

struct Transfer {
  SharedNic& from;
  SharedNic& to;
  uint32_t bytes;
  bool is_packet;
};

// When the transfer's last byte arrives.
Clock::time_point Book(const Transfer& transfer, const Settings& settings, Clock::time_point now);

}  // namespace muster::efa_device
