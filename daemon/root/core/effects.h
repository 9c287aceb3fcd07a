// What the root's core asks its shell to do.
#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <vector>

#include "config/log_level.h"
#include "proto/diagnosis/roster.h"
#include "proto/wire/framing.h"

namespace muster::root {

using ConnectionId = uint64_t;
using QueryId = uint64_t;

// One rank's frames on one connection.
struct Stream {
  ConnectionId connection = 0;
  uint32_t id = 0;

  friend auto operator<=>(const Stream&, const Stream&) = default;
};

// How a connection ended.
enum class Closure : uint8_t {
  kClosed,    // By the peer, as when its process ends.
  kReset,     // By the peer's host, or by the network.
  kTimedOut,  // Nothing came back, which says nothing of the process.
};

struct Effects {
  struct Send {
    Stream to;
    proto::Payload payload;
  };
  struct Log {
    config::LogLevel level;
    std::string line;
  };
  struct Outcome {
    std::string key;
    v1::Bulletin bulletin;
    bool ends_job = false;  // True once for each job.
  };

  std::vector<Send> sends;
  std::vector<ConnectionId> closes;  // After the sends.
  std::vector<std::pair<QueryId, v1::Answer>> answers;
  std::vector<Log> logs;
  std::vector<Outcome> outcomes;  // A job's report has changed, or is due again.
};

}  // namespace muster::root
