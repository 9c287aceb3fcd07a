// The failures of one job's communicators, and what they mean for the job as a whole.
#pragma once

#include <deque>

#include "proto/diagnosis/roster.h"
#include "proto/wire/clock.h"

namespace muster::diagnosis {

// A program may survive the failure of a communicator that it has split off: it destroys that one
// and goes on with the rest. So such a failure does not fail the job. But if the job then fails
// within timeouts::kAftermath, through a member of that communicator, the earlier failure is the
// root cause.
class FailureLog {
 public:
  // The job did not form, lost a rank, or its first communicator failed. The first call gives the
  // cause, and later calls add consequences.
  void FailJob(const Findings& findings, Instant now);
  // A communicator other than the job's first has failed.
  void FailCommunicator(uint64_t id, proto::RankSet members, Findings findings, Instant now);
  // The communicator has been destroyed.
  void Close(uint64_t id);
  // Every rank has left. A program that ends soon after a communicator has failed did not survive
  // that failure, so the failure becomes the job's.
  void End(Instant now);

  bool job_failed() const { return failed_at_ != kNever; }
  Instant failed_at() const { return failed_at_; }
  // For a report, root cause first: why the job has failed, if it has, and then the failures of
  // communicators that are recent or that are still open.
  Findings Current(Instant now) const;

 private:
  struct CommunicatorFailure {
    uint64_t id;
    proto::RankSet members;
    Findings findings;
    Instant at;
    bool closed = false;
  };

  void AddToJob(const Findings& findings);

  Instant failed_at_ = kNever;
  Findings job_findings_;
  std::deque<CommunicatorFailure> communicators_;  // Oldest first.
};

}  // namespace muster::diagnosis
