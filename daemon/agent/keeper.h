// Decides which of the reports that reach the daemon are stored, and which are logged.
#pragma once

#include <functional>

#include "daemon/agent/failure_logger.h"
#include "daemon/agent/report_archive.h"

namespace muster::agent {

class Keeper {
 public:
  Keeper(net::Loop& loop, ReportArchive& store, const ReportArchive::Limits& limits)
      : store_(store), limits_(limits), failures_(loop, store) {}

  // Takes a root's or an observer's latest report. A run in a long stall is stored as lost, in case
  // this host goes down, and that record goes again if the run moves on.
  void OnBulletin(v1::Record record);
  // Takes the report on a run that has ended. `since` is as for ReportArchive::Put.
  void Keep(v1::Record record, ReportArchive::Time since);
  // Drops the lost records that were stored before a restart of the daemon, for jobs that
  // `is_live`.
  void DropRevived(const std::function<bool(const v1::Report&)>& is_live);

  void set_limits(const ReportArchive::Limits& limits) { limits_ = limits; }
  void Trim() { store_.Trim(limits_, std::chrono::system_clock::now()); }

 private:
  void Store(v1::Record record, ReportArchive::Time since);

  ReportArchive& store_;
  ReportArchive::Limits limits_;
  FailureLogger failures_;
};

}  // namespace muster::agent
