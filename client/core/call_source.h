// Where the rank core reads a communicator's calls from. Muster's own engine is one source; the
// core and the root's diagnosis know nothing else of the library that makes the calls.
#pragma once

#include <cstddef>
#include <cstdint>

#include "proto/wire.pb.h"

namespace muster::client {

// The core reads from the control thread, while another thread may be making a call.
class CallSource {
 public:
  struct Motion {
    bool in_call = false;
    uint64_t ticks = 0;  // Changes whenever a call starts or ends, or data moves.
  };

  virtual ~CallSource() = default;

  // Called several times a second, so it must be cheap.
  virtual Motion ReadMotion() const = 0;
  // Fills in `sequence`, `digest`, `thread`, `links`, `current_call`, and at most `max_recent` of
  // `recent_calls`. The peers of the links are ranks of the init.
  virtual void ReadCalls(size_t max_recent, v1::CommunicatorState& state) const = 0;
};

}  // namespace muster::client
