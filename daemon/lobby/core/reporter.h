// Tells a lobby's state as a report, in which sizes count nodes.
#pragma once

#include "daemon/lobby/core/round.h"

namespace muster::lobby {

struct Reporter {
  // The job as it is now. One that waits for a round has findings that say for whom.
  v1::Report Report() const;

  const v1::Policy& policy;
  const Round& round;
  const Members& members;
  const Guests& guests;
  const std::string& address;  // The lobby's.
  const Moment& now;
};

}  // namespace muster::lobby
