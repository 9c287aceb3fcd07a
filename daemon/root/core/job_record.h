// What a root says of a job without looking afresh: the latest diagnosis and the job's history. The
// JobRecord passes every change on, to the shell and to the ranks, so that nobody need ask.
#pragma once

#include <optional>

#include "daemon/root/core/reporter.h"
#include "proto/history/chronicle.h"

namespace muster::root {

class JobRecord {
 public:
  JobRecord(const JobConfig& config, Effects& effects, Instant now);

  history::Chronicle& chronicle() { return chronicle_; }
  const std::string& run() const { return chronicle_.run(); }
  bool stuck() const { return diagnosis_ && diagnosis_->state() == proto::state::kStuck; }

  // Takes the result of Reporter::Diagnose, and returns the warning about a long stall, if due.
  std::optional<std::string> OnDiagnosis(const Reporter& job, const v1::Report& diagnosis);
  // Publishes the report if that has changed or is old. Call it every second or so.
  void Refresh(const Reporter& job);
  // Publishes the report after a failure or an ending.
  void Publish(const Reporter& job, bool ends_job = false);

  // With the latest diagnosis, while that holds.
  v1::Report Current(const Reporter& job) const;
  // Adds the job's history to a report of the Reporter's.
  v1::Report Complete(const Reporter& job, v1::Report report) const;
  v1::Picture Draw(const Reporter& job) const;

 private:
  v1::Report Recall(const Reporter& job) const;
  history::Chronicle::News Review(const Reporter& job, Duration waited);
  void Emit(const Reporter& job, bool ends_job);
  void TellRanks(const Reporter& job);

  Effects& effects_;
  history::Chronicle chronicle_;
  std::optional<v1::Report> diagnosis_;
  std::optional<v1::Picture> trouble_;  // How things stood in the stall, or else at the failure.
  bool ranks_know_trouble_ = false;
};

}  // namespace muster::root
