// Turns what is known of a job into reports and rows. It only reads.
#pragma once

#include "daemon/root/core/formation.h"
#include "daemon/root/core/liveness.h"
#include "daemon/root/core/monitor.h"
#include "proto/diagnosis/failure_log.h"
#include "proto/diagnosis/joining.h"
#include "proto/diagnosis/wait_graph.h"

namespace muster::root {

// Made for one moment, and used at once.
struct Reporter {
  // The job's state and its failures so far, without any diagnosis.
  v1::Report Summary() const;
  // The summary, and why ranks are absent or wait now. Needs a finished investigation.
  v1::Report Diagnose() const;
  // Why a call in that communicator has timed out. Empty if the root cannot tell.
  diagnosis::Findings ExplainTimeout(const diagnosis::WaitGraph& graph, uint64_t communicator,
                                     const diagnosis::Ranks& silent) const;
  // What a rank's finding that a link is down comes to, after a round of probes. A link is down
  // only if both its ends are there.
  diagnosis::Findings ExplainBrokenLink(const v1::Finding& link_down) const;
  // The report in a verdict, which tells `members` only what has failed their communicator.
  v1::Report ForVerdict(const diagnosis::Findings& findings, const proto::RankSet& members) const;
  // One page of `muster ranks`.
  v1::Answer Rows(uint32_t first_rank) const;
  v1::Picture Draw() const;

  const JobConfig& config;
  const diagnosis::Roster& roster;
  const Attendance& attendance;
  const Formation& formation;
  const Liveness& liveness;
  const Monitor& monitor;
  const diagnosis::FailureLog& failures;
  const v1::Testimonies& testimonies;
  const std::vector<std::string>& not_checked;  // When the job failed at its deadline.
  const bool store_used;
  const Instant ended;
  const Instant now;
};

}  // namespace muster::root
