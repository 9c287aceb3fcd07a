// What the root observer's core asks its shell to do.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "proto/observer.pb.h"

namespace muster::observer {

using ObserverId = uint64_t;
using QueryId = uint64_t;

struct Effects {
  // Store these first, because a send may be the order to end the job. A run's later bulletin
  // replaces its earlier.
  std::vector<v1::Bulletin> bulletins;
  std::vector<std::pair<ObserverId, v1::ObserverFrame>> sends;
  std::vector<std::pair<QueryId, v1::Answer>> answers;
};

}  // namespace muster::observer
