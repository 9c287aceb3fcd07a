// Finds the first collective in which a group's members differ, also in a job that runs on. A
// snapshot has only a digest of each group's calls. Where those do not show that all agree, the
// audit asks for the digests at places that several members have reached, and then one member of
// each camp for its calls.
#pragma once

#include <functional>
#include <map>
#include <unordered_map>

#include "daemon/observer/core/scene.h"

namespace muster::observer {

// Returns the poll that will go to that rank's observer.
using PollFor = std::function<v1::Poll&(uint32_t rank)>;

class Audit {
 public:
  struct Mismatch {
    uint64_t sequence;
    v1::Finding finding;
    size_t voters;  // The members whose call is known.
    bool settled;   // All members have made that call, so the camps are final.
    Instant found;  // By the first audit that saw the calls differ.
    // Calls that are still to come may change the suspects, and kVotePatience has not passed.
    bool premature;
  };

  // The three steps of one audit. Each needs the replies to the step before.
  void AskForDigests(const Scene& scene, const PollFor& poll_for);
  void AskForHistories(const Scene& scene, const PollFor& poll_for);
  void Conclude(const Scene& scene, Instant now);
  void OnReply(const v1::PollReply& reply);

  // By group. After its first mismatch a group's digests differ for ever, so it has no second.
  const std::map<uint64_t, Mismatch>& mismatches() const { return mismatches_; }

 private:
  using DigestCamps = std::map<uint64_t, Ranks>;
  struct Dispute {
    uint64_t group;
    DigestCamps camps;
    // Members of other groups of the same size, whose calls may break a tie.
    std::vector<std::pair<uint32_t, uint64_t>> witnesses;
  };

  void Judge(const Scene& scene, const Dispute& dispute, Instant now);
  // Null if that rank's history has not come, or lacks the call.
  const v1::CallShape* CallOf(uint32_t rank, uint64_t group, uint64_t sequence) const;

  std::unordered_map<uint64_t, uint64_t> agreed_;  // By group: all members agree up to this call.
  std::map<uint64_t, Mismatch> mismatches_;

  // Of the audit that is under way.
  std::unordered_map<uint64_t, std::map<uint64_t, DigestCamps>> digests_;  // By group and sequence.
  std::vector<Dispute> disputes_;
  std::multimap<std::pair<uint32_t, uint64_t>, v1::PollReply::History> histories_;
};

}  // namespace muster::observer
