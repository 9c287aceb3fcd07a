// Brings the scene up to date, in rounds of polls: snapshots, then the audit's digests, then its
// histories. A round with nothing to ask takes no time. Stacks are a round of their own.
#pragma once

#include "daemon/observer/core/audit.h"
#include "daemon/observer/core/observers.h"

namespace muster::observer {

class Inspection {
 public:
  Inspection(Scene& scene, Observers& observers) : scene_(scene), observers_(observers) {}

  void Begin(Instant now);
  void BeginStacks(const Ranks& ranks, Instant now);
  void OnReply(ObserverId observer, v1::PollReply reply, Instant now);
  // Returns true once what was begun is complete.
  bool Advance(Instant now);

  const Audit& audit() const { return audit_; }
  // Those of the last BeginStacks.
  const std::vector<v1::Stack>& stacks() const { return stacks_; }

 private:
  enum class Round : uint8_t { kSnapshots, kDigests, kHistories, kStacks };

  void Take(ObserverId observer, v1::RankSnapshot snapshot, Instant now);
  void JudgeSights(Instant now);
  void AskForMemberLists();

  Scene& scene_;
  Observers& observers_;
  Audit audit_;
  Round round_ = Round::kSnapshots;
  std::vector<v1::Stack> stacks_;
};

}  // namespace muster::observer
