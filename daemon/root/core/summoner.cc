#include "daemon/root/core/summoner.h"

#include <algorithm>

#include "proto/wire/timeouts.h"

namespace muster::root {

void Summoner::Begin(uint32_t holder, Instant now) {
  holder_ = holder;
  next_summons_ = now;
}

bool Summoner::IsLiving(uint32_t rank) const {
  const diagnosis::Member* member = roster_.Find(rank);
  return member == nullptr ? !gone_.contains(rank)
                           : member->presence == diagnosis::Member::Presence::kHere;
}

void Summoner::Advance(Instant now) {
  if (now < next_summons_) return;
  diagnosis::Ranks wanted;
  for (uint32_t rank = 0; rank < roster_.world_size(); ++rank) {
    if (IsLiving(rank) && attendance_.Silent(rank, now)) wanted.push_back(rank);
  }
  if (wanted.empty()) {
    frozen_ = unreachable_ = {};
    next_summons_ = now + timeouts::kSummonsPause;
    return;
  }
  next_summons_ = kNever;
  v1::Frame frame;
  frame.mutable_summons()->set_wanted(proto::RankSet::Of(std::move(wanted)).ToString());
  attendance_.Send(*holder_, proto::Encode(frame), effects_);
}

diagnosis::Ranks Summoner::OnAnswer(uint32_t rank, const v1::Summons& answer, Instant now) {
  if (rank != holder_) return {};
  const auto parse = [&](const std::string& text) {
    const auto ranks = proto::RankSet::Parse(text);
    return ranks.ok() && ranks->size() <= roster_.world_size() ? *ranks : proto::RankSet();
  };
  next_summons_ = now + timeouts::kSummonsPause;
  frozen_ = parse(answer.frozen());
  unreachable_ = parse(answer.unreachable());
  diagnosis::Ranks gone = parse(answer.gone()).ToVector();
  std::erase_if(gone, [&](uint32_t each) { return each >= roster_.world_size(); });
  gone_.insert(gone.begin(), gone.end());
  return gone;
}

diagnosis::Ranks Summoner::SilentStrangers() const {
  if (!holder_) return {};
  diagnosis::Ranks ranks = roster_.Missing();
  std::erase_if(ranks, [&](uint32_t rank) {
    return !frozen_.contains(rank) && !unreachable_.contains(rank);
  });
  return ranks;
}

bool Summoner::HasMajority(const diagnosis::Ranks& heard) const {
  size_t living = 0;
  size_t near = 0;
  for (uint32_t rank = 0; rank < roster_.world_size(); ++rank) {
    if (!IsLiving(rank)) continue;
    ++living;
    if (frozen_.contains(rank) || std::ranges::binary_search(heard, rank)) ++near;
  }
  return 2 * near >= living;
}

bool Summoner::IsInDoubt(uint32_t rank, bool has_majority) const {
  if (frozen_.contains(rank)) return false;
  // A rank that has closed its connection may have gone over to another deputy.
  return !has_majority || !(attendance_.Attached(rank) || unreachable_.contains(rank));
}

}  // namespace muster::root
