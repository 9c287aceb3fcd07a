// What a node's daemon knows of one process that has checked in with it.
#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>

#include "proto/wire.pb.h"
#include "proto/wire/clock.h"

namespace muster::agent {

// Whether a signal or a debugger holds the process.
using IsStopped = std::function<bool(pid_t)>;

struct Subject {
  std::string key;
  uid_t uid = 0;
  pid_t pid = 0;  // The rank's process, even if a wrapper checks in; 0 if it cannot be watched.
};

struct CheckedInProcess {
  Subject subject;
  v1::CheckIn check_in;
  bool wrapper = false;
  Instant since;
  double started = 0;  // `since`, in Unix seconds.
  bool connected = true;
  bool ended = false;
  std::optional<Instant> left;  // When the process first reported, hung up or ended.
  bool concluded = false;       // A report already covers this process's part in the job.
  bool reported = false;        // The process has left a report itself.
  std::string failure;          // The process's error, if it gave up on reaching its root.
  bool unauthorized = false;    // The root refused the process, and so has no record of it.
  bool settled = false;

  [[nodiscard]] bool active() const { return connected && !ended && !concluded; }
  [[nodiscard]] v1::Sighting Sight(const IsStopped& is_stopped) const;
};

}  // namespace muster::agent
