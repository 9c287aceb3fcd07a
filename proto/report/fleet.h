// Which hosts are to blame: for one job, and over many.
#pragma once

#include <cstddef>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "proto/report.pb.h"

namespace muster::proto {

// The hosts on which the job ran or was expected. A report of release 0.1.0 has only those that it
// blames and those that wait.
std::set<std::string> HostsOf(const v1::Report& report);

// The hosts that a retry of the job should avoid, sorted. A finding adds none if it is a guess or a
// consequence, if its fault would follow the job anywhere, or if it names the whole job.
std::vector<std::string> SuspectHosts(const v1::Report& report);

// One host's record. A job counts once, however many of its inits have a report.
struct HostTally {
  std::string host;
  size_t blamed = 0;                     // Jobs that blamed the host.
  size_t jobs = 0;                       // Jobs that ran there or should have; at least `blamed`.
  std::map<std::string, size_t> causes;  // Each job's first cause, so the counts sum to `blamed`.
  // When the latest of those jobs ended; 0 if no report of one has a time.
  double last_blamed_unix_seconds = 0;

  // The share of its jobs that the host fails, at the low end of what the counts allow (Wilson's
  // 95% interval): 0.21 for 1 of 1, and 0.60 for 9 of 10.
  double Score() const;
  // Whether the host is blamed often enough for new jobs to avoid it.
  bool IsSuspect() const;
  // "exited 3, slow 1", the commonest first.
  std::string DescribeCauses() const;
};

// Every host of the reports, the highest Score first, so that those never blamed come last.
//
// A healthy host that is named here may be drained, so this is stricter than SuspectHosts. It
// passes over a job that may merely be waiting, and a finding that names most of a job's hosts. A
// failed link counts only against an end that has more different failed links than the other end.
std::vector<HostTally> TallyHosts(const google::protobuf::RepeatedPtrField<v1::Report>& reports);

}  // namespace muster::proto
