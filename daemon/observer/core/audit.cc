#include "daemon/observer/core/audit.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "daemon/observer/core/calls.h"
#include "daemon/observer/core/camps.h"
#include "daemon/observer/core/times.h"

namespace muster::observer {
namespace {

constexpr size_t kMaxPlaces = 4;
constexpr size_t kMaxCamps = 64;
constexpr size_t kMaxWitnesses = 4;
constexpr size_t kMaxMismatches = 16;

// The lowest counts of the members, and the highest that two of them have reached.
std::vector<uint64_t> PlacesToCompare(const GroupView& group, uint64_t agreed) {
  std::vector<uint64_t> counts;
  for (const GroupView::Seat& seat : group.seats) {
    if (seat.entered > agreed) counts.push_back(seat.entered);
  }
  std::ranges::sort(counts);
  if (!counts.empty()) counts.pop_back();
  counts.erase(std::unique(counts.begin(), counts.end()), counts.end());
  if (counts.size() > kMaxPlaces) counts.erase(counts.begin() + kMaxPlaces - 1, counts.end() - 1);
  return counts;
}

bool AllAlike(const GroupView& group) {
  return std::ranges::all_of(group.seats, [&](const GroupView::Seat& seat) {
    return seat.entered == group.seats[0].entered && seat.digest == group.seats[0].digest;
  });
}

std::vector<std::pair<uint32_t, uint64_t>> FindWitnesses(const Scene& scene, uint64_t disputed) {
  const proto::RankSet members = scene.MembersOf(disputed);
  std::vector<std::pair<uint32_t, uint64_t>> witnesses;
  for (const auto& [id, group] : scene.groups()) {
    if (witnesses.size() == kMaxWitnesses) break;
    const auto inside = [&](const GroupView::Seat& seat) { return members.contains(seat.rank); };
    if (group.size == scene.groups().at(disputed).size &&
        std::ranges::none_of(group.seats, inside)) {
      witnesses.emplace_back(group.seats[0].rank, id);
    }
  }
  return witnesses;
}

}  // namespace

void Audit::AskForDigests(const Scene& scene, const PollFor& poll_for) {
  digests_.clear();
  disputes_.clear();
  histories_.clear();
  for (const auto& [id, group] : scene.groups()) {
    const auto known = mismatches_.find(id);
    if (known != mismatches_.end() ? known->second.settled : mismatches_.size() >= kMaxMismatches) {
      continue;
    }
    if (AllAlike(group)) {
      if (group.seats.size() == group.size) agreed_[id] = group.seats[0].entered;
      continue;
    }
    const std::vector<uint64_t> places = known != mismatches_.end()
                                             ? std::vector{known->second.sequence}
                                             : PlacesToCompare(group, agreed_[id]);
    if (places.empty()) continue;
    for (const GroupView::Seat& seat : group.seats) {
      v1::Poll& poll = poll_for(seat.rank);
      if (!poll.digests().empty() && poll.digests().rbegin()->group() == id) continue;
      v1::Poll::Digests& request = *poll.add_digests();
      request.set_group(id);
      request.mutable_sequences()->Add(places.begin(), places.end());
    }
  }
}

void Audit::OnReply(const v1::PollReply& reply) {
  for (const v1::PollReply::Digest& digest : reply.digests()) {
    digests_[digest.group()][digest.sequence()][digest.digest()].push_back(digest.rank());
  }
  for (const v1::PollReply::History& history : reply.histories()) {
    histories_.emplace(std::pair(history.rank(), history.group()), history);
  }
}

void Audit::AskForHistories(const Scene& scene, const PollFor& poll_for) {
  for (const auto& [id, places] : digests_) {
    const auto group = scene.groups().find(id);
    if (group == scene.groups().end()) continue;
    for (const auto& [sequence, camps] : places) {
      if (camps.size() == 1) {
        if (camps.begin()->second.size() == group->second.size) agreed_[id] = sequence;
        continue;
      }
      if (disputes_.size() == kMaxMismatches) break;
      Dispute& dispute = disputes_.emplace_back(Dispute{id, camps, FindWitnesses(scene, id)});
      while (dispute.camps.size() > kMaxCamps) dispute.camps.erase(dispute.camps.begin());
      std::vector<std::pair<uint32_t, uint64_t>> asked = dispute.witnesses;
      for (const auto& [digest, ranks] : dispute.camps) asked.emplace_back(ranks[0], id);
      for (const auto& [rank, its_group] : asked) {
        v1::Poll::History& request = *poll_for(rank).add_histories();
        request.set_rank(rank);
        request.set_group(its_group);
        request.set_first(agreed_[id] + 1);
        request.set_last(sequence);
      }
      break;
    }
  }
}

const v1::CallShape* Audit::CallOf(uint32_t rank, uint64_t group, uint64_t sequence) const {
  for (auto [at, end] = histories_.equal_range({rank, group}); at != end; ++at) {
    const v1::PollReply::History& history = at->second;
    const uint64_t index = sequence - history.first();
    if (sequence < history.first() || std::cmp_greater_equal(index, history.calls_size())) continue;
    const uint32_t shape = history.calls(static_cast<int>(index));
    if (std::cmp_less(shape, history.shapes_size()))
      return &history.shapes(static_cast<int>(shape));
  }
  return nullptr;
}

void Audit::Conclude(const Scene& scene, Instant now) {
  for (const Dispute& dispute : disputes_) Judge(scene, dispute, now);
  for (auto& [group, mismatch] : mismatches_) {
    mismatch.premature &= now - mismatch.found < kVotePatience;
  }
}

void Audit::Judge(const Scene& scene, const Dispute& dispute, Instant now) {
  const GroupView& group = scene.groups().at(dispute.group);
  const auto first = histories_.find({dispute.camps.begin()->second[0], dispute.group});
  if (first == histories_.end()) return;
  const v1::PollReply::History& history = first->second;
  for (int i = 0; i < history.calls_size(); ++i) {
    const uint64_t sequence = history.first() + i;
    std::vector<std::pair<const v1::CallShape*, const Ranks*>> calls;
    std::map<uint64_t, const v1::CallShape*> distinct;
    size_t voters = 0;
    for (const auto& [digest, ranks] : dispute.camps) {
      const v1::CallShape* call = CallOf(ranks[0], dispute.group, sequence);
      if (call == nullptr) continue;
      calls.emplace_back(call, &ranks);
      distinct[SignatureOf(*call)] = call;
      voters += ranks.size();
    }
    if (distinct.size() < 2) continue;
    const auto known = mismatches_.find(dispute.group);
    const bool again = known != mismatches_.end() && known->second.sequence == sequence;
    // An observer that misses one poll must not take its ranks' votes back.
    if (again && voters < known->second.voters) return;

    Camps camps;
    for (const auto& [call, ranks] : calls) {
      camps.Add(SignatureOf(*call), DescribeWithSite(*call, group.RankAt(call->peer())), *ranks);
    }
    camps.AddUndecided(group.size - std::min<size_t>(group.size, voters));
    const bool tied = camps.tied();
    const bool open = camps.open();
    bool lacks_witness = false;
    for (const auto& [rank, its_group] : dispute.witnesses) {
      const v1::CallShape* call = CallOf(rank, its_group, sequence);
      lacks_witness |= call == nullptr;
      const auto like = call == nullptr ? distinct.end() : distinct.find(SignatureOf(*call));
      if (tied && like != distinct.end() && like->second->site() == call->site()) {
        camps.AddSupport(like->first, 1);
      }
    }
    v1::Finding finding =
        camps.Blame(scene,
                    absl::StrCat("the ranks differ in collective ", sequence, " of ",
                                 scene.DescribeGroup(dispute.group, history.group_name())),
                    AdviceOnMismatch(*distinct.begin()->second, *distinct.rbegin()->second));
    if (tied && !camps.tied() && !camps.open()) finding.set_confidence(proto::confidence::kLikely);
    mismatches_[dispute.group] = {
        .sequence = sequence,
        .finding = std::move(finding),
        .voters = voters,
        .settled = voters >= group.size && (!camps.tied() || dispute.witnesses.empty()),
        .found = again ? known->second.found : now,
        .premature = open || (camps.tied() && lacks_witness)};
    return;
  }
}

}  // namespace muster::observer
