// What names a job at its root, and the phases that the job goes through there.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "daemon/root/core/launch.h"
#include "proto/wire.pb.h"
#include "proto/wire/clock.h"

namespace muster::root {

struct JobConfig {
  std::string key;  // The one that the job's ranks proved; empty if the job has no secret.
  v1::Identity identity;
  std::string root;                            // The root's address, as reports show it.
  uint16_t daemon_port = 0;                    // The root's port if the root is a daemon, else 0.
  const std::map<uint32_t, Launch>& launches;  // By rank. The root keeps them up to date.
  const Calendar& calendar;                    // The root keeps it up to date too.
  // The rank in whose process the root runs, as an earlier init of the job has shown; else empty.
  std::string root_rank;
  std::optional<v1::LostRoot> lost_root;  // Set if the root is a deputy.
};

// docs/protocol.md has the diagram.
enum class JobPhase : uint8_t { kJoining, kLinking, kRunning, kEnded };

// What the shell knows of a connection.
struct Origin {
  std::string key;           // The one that the connection proved.
  std::string root_address;  // The 4 or 16 bytes at which it reached the root; empty on loopback.
};

}  // namespace muster::root
