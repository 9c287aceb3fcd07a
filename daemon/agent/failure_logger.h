// Logs each failed run once. Its accounts come within moments of each other, and the first may name
// a rank that was only cancelled, so the FailureLogger waits a little, and reconciles them.
#pragma once

#include <deque>
#include <vector>

#include "daemon/agent/report_archive.h"
#include "proto/net/loop.h"

namespace muster::agent {

class FailureLogger {
 public:
  FailureLogger(net::Loop& loop, const ReportArchive& store) : store_(store), timer_(loop) {}
  FailureLogger(const FailureLogger&) = delete;
  FailureLogger& operator=(const FailureLogger&) = delete;
  ~FailureLogger() { Flush(); }

  // `report` has just been offered to the store.
  void OnFailure(const v1::Report& report);

 private:
  void Flush();

  const ReportArchive& store_;
  net::Timer timer_;
  // Both have only the names and times of runs.
  std::vector<v1::Report> pending_;
  std::deque<v1::Report> logged_;
};

}  // namespace muster::agent
