// A deputy's search for the ranks that it does not hear. The deputy has begun in the middle of the
// job, so a rank's absence means nothing until the deputy's holder has called that rank's port.
#pragma once

#include <optional>
#include <set>

#include "daemon/root/core/attendance.h"
#include "proto/diagnosis/roster.h"

namespace muster::root {

class Summoner {
 public:
  Summoner(const diagnosis::Roster& roster, const Attendance& attendance, Effects& effects)
      : roster_(roster), attendance_(attendance), effects_(effects) {}

  // The holder has said hello.
  void Begin(uint32_t holder, Instant now);
  // Returns the ranks that have gone.
  diagnosis::Ranks OnAnswer(uint32_t rank, const v1::Summons& answer, Instant now);
  void Advance(Instant now);
  Instant next_wake() const { return next_summons_; }

  // The ranks that have never come, and did not answer the last summons.
  diagnosis::Ranks SilentStrangers() const;
  // Whether a rank that is not heard may well be healthy.
  bool IsInDoubt(uint32_t rank, bool has_majority) const;
  // At least half of the living ranks are on the deputy's side of the network: they are `heard`,
  // or frozen.
  bool HasMajority(const diagnosis::Ranks& heard) const;

 private:
  bool IsLiving(uint32_t rank) const;

  const diagnosis::Roster& roster_;
  const Attendance& attendance_;
  Effects& effects_;
  std::optional<uint32_t> holder_;
  Instant next_summons_ = kNever;  // kNever while an answer is awaited.
  // As in v1::Summons.
  proto::RankSet frozen_;
  proto::RankSet unreachable_;
  std::set<uint32_t> gone_;
};

}  // namespace muster::root
