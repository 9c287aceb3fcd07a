// What the cores of a lobby and of a node are told of the time, and what they ask their shell to
// do.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "config/log_level.h"
#include "proto/lobby.pb.h"
#include "proto/wire/clock.h"

namespace muster::lobby {

// A node numbers the connections that it dials from 1, and the shell those that it accepts from
// kFirstAccepted.
using ConnectionId = uint64_t;
inline constexpr ConnectionId kFirstAccepted = ConnectionId{1} << 63;
using NodeId = uint64_t;
using Frame = v1::LobbyFrame;

struct Moment {
  // Stands still during a suspension. Others' silence is measured by it, so that it is never
  // overstated.
  Instant awake;
  // Goes on during a suspension. Leases are measured by it, so that they never outlast a silence.
  Instant real;
  double unix_seconds = 0;

  uint64_t stamp() const { return Between(Instant(), real).count(); }
};

// The shell carries these out in the order of the fields.
struct Effects {
  struct Send {
    ConnectionId to;
    std::shared_ptr<const Frame> frame;  // A broadcast shares one.
  };
  struct Dial {
    ConnectionId connection;
    v1::Place place;
  };
  struct Log {
    config::LogLevel level;
    std::string line;
  };

  void Post(ConnectionId to, Frame frame) {
    sends.push_back({to, std::make_shared<const Frame>(std::move(frame))});
  }

  std::vector<Log> logs;
  std::vector<v1::Report> reports;  // To be kept: a round has started, or the job has ended.
  std::vector<Dial> dials;
  std::vector<Send> sends;
  std::vector<ConnectionId> closes;
};

}  // namespace muster::lobby
