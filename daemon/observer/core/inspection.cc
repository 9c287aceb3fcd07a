#include "daemon/observer/core/inspection.h"

#include <algorithm>
#include <set>

#include "daemon/observer/core/times.h"

namespace muster::observer {

void Inspection::Begin(Instant now) {
  round_ = Round::kSnapshots;
  observers_.PollAll();
  observers_.SendPolls(now);
}

void Inspection::BeginStacks(const Ranks& ranks, Instant now) {
  round_ = Round::kStacks;
  stacks_.clear();
  for (const uint32_t rank : ranks) observers_.PollFor(rank).add_stacks(rank);
  observers_.SendPolls(now);
}

void Inspection::OnReply(ObserverId observer, v1::PollReply reply, Instant now) {
  const bool current = observers_.TakeReply(observer, reply.id());
  for (v1::RankSnapshot& snapshot : *reply.mutable_snapshots()) {
    if (current || snapshot.has_ending()) Take(observer, std::move(snapshot), now);
  }
  const auto own = [&](const auto& digest) { return observers_.Has(observer, digest.rank()); };
  if (!current || !std::ranges::all_of(reply.digests(), own)) return;
  audit_.OnReply(reply);
  for (const v1::PollReply::History& history : reply.histories()) {
    scene_.SetListedMembers(history.group(),
                            proto::RankSet::Parse(history.members()).value_or(proto::RankSet()));
  }
  std::ranges::move(*reply.mutable_stacks(), std::back_inserter(stacks_));
}

void Inspection::Take(ObserverId observer, v1::RankSnapshot snapshot, Instant now) {
  const diagnosis::Member* member = scene_.roster().Find(snapshot.rank());
  if (member == nullptr || member->incarnation != snapshot.incarnation() ||
      !observers_.Has(observer, snapshot.rank())) {
    return;
  }
  RankView& rank = scene_.ranks()[snapshot.rank()];
  if (snapshot.has_ending() && !rank.ended()) {
    rank.ended_at = now - BoundedDuration(snapshot.ending().ago_ms());
  }
  rank.snapshot = std::move(snapshot);
}

void Inspection::JudgeSights(Instant now) {
  using Sight = RankView::Sight;
  for (const auto& [number, member] : scene_.roster().members()) {
    RankView& rank = scene_.ranks()[number];
    if (rank.ended() || observers_.Answered(number)) {
      // A rank that has arrived since the poll has no snapshot yet.
      const bool known = rank.snapshot.incarnation() != 0 && rank.snapshot.stepped_aside().empty();
      rank.sight = known ? Sight::kSeen : Sight::kUnknown;
    } else {
      rank.sight =
          observers_.Silence(number, now) >= timeouts::kRecovery ? Sight::kSilent : Sight::kUnknown;
    }
  }
}

// A member that has not opened a group can be named only from the group's list.
void Inspection::AskForMemberLists() {
  std::set<uint64_t> asked;
  for (uint32_t rank = 0; rank < scene_.ranks().size(); ++rank) {
    if (!scene_.ranks()[rank].seen()) continue;
    for (const v1::ObservedCall& call : scene_.ranks()[rank].snapshot.calls()) {
      const auto group = scene_.groups().find(call.group());
      if (group == scene_.groups().end() || group->second.seats.size() >= group->second.size ||
          scene_.HasListedMembers(call.group()) || !asked.insert(call.group()).second) {
        continue;
      }
      v1::Poll::History& request = *observers_.PollFor(rank).add_histories();
      request.set_rank(rank);
      request.set_group(call.group());
    }
  }
}

bool Inspection::Advance(Instant now) {
  const PollFor poll_for = [this](uint32_t rank) -> v1::Poll& { return observers_.PollFor(rank); };
  while (observers_.RoundIsOver(now)) {
    switch (round_) {
      case Round::kSnapshots:
        JudgeSights(now);
        scene_.IndexGroups();
        audit_.AskForDigests(scene_, poll_for);
        round_ = Round::kDigests;
        break;
      case Round::kDigests:
        audit_.AskForHistories(scene_, poll_for);
        AskForMemberLists();
        round_ = Round::kHistories;
        break;
      case Round::kHistories:
        audit_.Conclude(scene_, now);
        return true;
      case Round::kStacks:
        return true;
    }
    observers_.SendPolls(now);
  }
  return false;
}

}  // namespace muster::observer
