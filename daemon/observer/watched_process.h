// One process that has come to the door: its journal, and whether it still runs.
#pragma once

#include <optional>

#include "absl/strings/string_view.h"
#include "daemon/observer/core/testimony.h"
#include "proto/journal/door.h"
#include "proto/journal/journal.h"
#include "proto/net/loop.h"
#include "proto/process/oom_watch.h"

namespace muster::observer {

class WatchedProcess {
 public:
  // `on_change` is called when the process has handed in its journal, or has closed its socket.
  WatchedProcess(net::Loop& loop, net::ForkClosedFd socket, pid_t pid, net::Callback on_change);

  // Reads the journal and the process's state. `elapsed` is the time since the last Read. If the
  // host is `crowded`, the time that the process waits for a processor is not held against it.
  void Read(Duration elapsed, bool crowded);

  // Null until the journal has come.
  const v1::Arrival* arrival() const { return arrival_ ? &*arrival_ : nullptr; }
  const LocalRank& rank() const { return rank_; }
  bool gone() const { return rank_.process_state == 'X'; }
  // True once when the rank has ended, and once when its process has gone.
  bool TakeNews();

  // Writes to the process's standard error, if that takes the text without a wait.
  bool Print(absl::string_view text) const;
  // A launcher may wait for the end of that stream, so it is not held for long after the process.
  void ReleaseStandardError() { standard_error_ = {}; }
  void Kill() const;

 private:
  void OnReadable();

  net::ForkClosedFd socket_;
  net::Watch watch_;
  net::Callback on_change_;
  uint64_t start_time_;
  LocalRank rank_;
  process::OomWatch oom_;  // The observer is in the cgroup of the rank that has started it.
  std::optional<journal::Journal> journal_;
  std::optional<v1::Arrival> arrival_;
  net::ForkClosedFd standard_error_;
  bool closed_ = false;
  Duration closed_for_{};
  int news_taken_ = 0;
};

}  // namespace muster::observer
