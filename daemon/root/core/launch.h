// What `muster run -n` tells the root in its process about the ranks that it has started.
#pragma once

#include <cstdint>
#include <string>

#include "proto/wire.pb.h"

namespace muster::root {

// One rank's process has started, or its state has changed.
struct Launch {
  uint32_t world_size = 0;
  std::string host;
  v1::Sighting process;
};

}  // namespace muster::root
