#include "daemon/observer/core/testimony.h"

#include <utility>

namespace muster::observer {
namespace {

void AddDigests(const v1::Poll::Digests& request, const LocalRank& rank, v1::PollReply& reply) {
  const GroupLog* group = rank.log.FindGroup(request.group());
  if (group == nullptr) return;
  for (const uint64_t sequence : request.sequences()) {
    const std::optional<uint64_t> value = group->DigestAfter(sequence);
    if (!value) continue;
    v1::PollReply::Digest& digest = *reply.add_digests();
    digest.set_rank(rank.rank);
    digest.set_group(request.group());
    digest.set_sequence(sequence);
    digest.set_digest(*value);
  }
}

}  // namespace

v1::RankSnapshot LocalRank::Snapshot() const {
  v1::RankSnapshot snapshot = log.Snapshot();
  snapshot.set_rank(rank);
  snapshot.set_incarnation(incarnation);
  snapshot.set_process_state(static_cast<uint8_t>(process_state));
  if (out_of_memory) snapshot.mutable_ending()->set_out_of_memory(*out_of_memory);
  return snapshot;
}

v1::PollReply Testify(const v1::Poll& poll, const std::vector<const LocalRank*>& ranks) {
  v1::PollReply reply;
  reply.set_id(poll.id());
  for (const LocalRank* rank : ranks) {
    if (poll.digests().empty() && poll.histories().empty() && poll.stacks().empty()) {
      *reply.add_snapshots() = rank->Snapshot();
    }
    for (const v1::Poll::Digests& request : poll.digests()) AddDigests(request, *rank, reply);
    for (const v1::Poll::History& request : poll.histories()) {
      const GroupLog* group = rank->log.FindGroup(request.group());
      if (group == nullptr || std::cmp_not_equal(request.rank(), rank->rank)) continue;
      (*reply.add_histories() = group->History(request.first(), request.last()))
          .set_rank(rank->rank);
    }
  }
  return reply;
}

}  // namespace muster::observer
