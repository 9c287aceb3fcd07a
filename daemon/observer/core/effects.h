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
  struct Outcome {
    uint32_t
        run;  // Counts the runs that this root has seen. A run's later report replaces its earlier.
    v1::Report report;
  };

  // Store these first, because a send may be the order to end the job.
  std::vector<Outcome> outcomes;
  std::vector<std::pair<ObserverId, v1::ObserverFrame>> sends;
  std::vector<std::pair<QueryId, v1::Answer>> answers;
};

}  // namespace muster::observer
