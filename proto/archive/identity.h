// Comparing the names of rendezvous, any part of which may be unknown.
#pragma once

#include "proto/report/finding.h"
#include "proto/wire.pb.h"

namespace muster::archive {

inline v1::Identity IdentityOf(const v1::Report& report) {
  v1::Identity identity;
  identity.set_job(report.job());
  identity.set_step(report.step());
  identity.set_attempt(report.attempt());
  identity.set_init(report.init());
  return identity;
}

// A rank may leave the attempt to its root.
inline bool SameAttempt(const v1::Identity& a, const v1::Identity& b) {
  return a.job() == b.job() && a.step() == b.step() &&
         (a.attempt() == b.attempt() || a.attempt() == 0 || b.attempt() == 0);
}

// A wrapper stands for every init of its child.
inline bool SameRendezvous(const v1::Identity& a, const v1::Identity& b) {
  return SameAttempt(a, b) && (a.init() == b.init() || a.init().empty() || b.init().empty());
}

// Empty fields of the pattern match anything.
inline bool Matches(const v1::Identity& pattern, const v1::Report& report) {
  return (pattern.job().empty() || pattern.job() == report.job() ||
          pattern.job() == report.alias()) &&
         (pattern.step().empty() || pattern.step() == report.step()) &&
         (pattern.attempt() == 0 || pattern.attempt() == report.attempt()) &&
         (pattern.init().empty() || pattern.init() == report.init()) &&
         (pattern.run().empty() || pattern.run() == report.run());
}

// An account of a run may lack the attempt, the init and the run, which other accounts then give.
inline bool MayMatch(const v1::Identity& pattern, const v1::Report& account) {
  v1::Identity names;
  names.set_job(pattern.job());
  names.set_step(pattern.step());
  // Only an observer's account has the script's name as the job's.
  return Matches(names, account) || (account.program() == pattern.job() && !pattern.job().empty());
}

// The report is about a rank that was turned away, and not about the job.
inline bool IsRefusal(const v1::Report& report) {
  if (report.findings().empty()) return false;
  const v1::Finding& first = report.findings(0);
  return proto::HasCause(first, proto::Cause::kLate) ||
         proto::HasCause(first, proto::Cause::kStaleAttempt) ||
         proto::HasCause(first, proto::Cause::kUnauthorized);
}

}  // namespace muster::archive
