#include "proto/diagnosis/communicator_view.h"

#include <algorithm>

namespace muster::diagnosis {
namespace {

uint64_t TotalSent(const RankView& view) {
  uint64_t total = 0;
  for (const LinkView& link : view.links) total += link.sent;
  return total;
}

}  // namespace

std::optional<Call> History::CallAt(uint64_t number) const {
  if (number == sequence + 1 && departure != Departure::kNone) return Call{v1::CallRecord::DESTROY};
  if (number > sequence || sequence - number >= recent.size()) return std::nullopt;
  return recent[recent.size() - 1 - (sequence - number)];
}

void CommunicatorView::Record(uint32_t rank, const v1::CommunicatorState& state, bool fresh,
                              Departure departure, Instant now) {
  History history{state.sequence(), state.digest(), RecentCalls(state), departure};
  RankView& view = ranks_[rank];
  if (view.history != nullptr && view.departed()) return;
  if (view.history == nullptr || *view.history != history) {
    if (view.history != nullptr) {
      const auto former = classes_.find(*view.history);
      former->second.erase(rank);
      if (former->second.empty()) classes_.erase(former);
    }
    const auto joined = classes_.try_emplace(std::move(history)).first;
    joined->second.insert(rank);
    view.history = &joined->first;
  }
  view.fresh = fresh;
  view.current = CurrentCall(state);
  view.waited = BoundedDuration(state.stalled_ms());
  view.thread = state.thread();
  view.collective_open = state.collective_open();
  view.can_go_on = state.can_go_on();
  const uint64_t sent_before = TotalSent(view);
  view.links.clear();
  for (const v1::LinkState& link : state.links()) {
    view.links.push_back({link.peer(), link.lane(), link.sent(), link.received(),
                          link.awaits_send(), link.awaits_recv()});
  }
  if (TotalSent(view) != sent_before) view.last_send = now;
  foreign_ = state.foreign();
  if (state.has_own_rank() && state.own_rank() != rank && renumbered_.size() < ranks_.size()) {
    renumbered_[state.own_rank()] = rank;
  }
  if (departure != Departure::kNone) ++departed_;
  if (named_members_.empty() && !state.members().empty()) {
    const auto members = proto::RankSet::Parse(state.members());
    if (members.ok() && members->size() == size_) named_members_ = *members;
  }
}

void CommunicatorView::Age(Instant now) {
  round_start_ = now;
  failed_before_round_ = failed_;
  for (auto& [rank, view] : ranks_) view.fresh = false;
}

bool CommunicatorView::any_stalled() const {
  return std::ranges::any_of(ranks_, [](const auto& entry) { return entry.second.stalled(); });
}

const RankView* CommunicatorView::Find(uint32_t rank) const {
  const auto found = ranks_.find(rank);
  return found == ranks_.end() ? nullptr : &found->second;
}

std::vector<uint32_t> CommunicatorView::Unopened() const {
  if (ranks_.size() >= size_) return {};
  std::vector<uint32_t> unopened = named_members_.ToVector();
  // A rank of release 0.1.0 names no members, but the peers of its links are members.
  for (const auto& [rank, view] : ranks_) {
    for (const LinkView& link : view.links) unopened.push_back(link.peer);
  }
  std::erase_if(unopened, [&](uint32_t rank) { return ranks_.contains(rank); });
  return proto::RankSet::Of(std::move(unopened)).ToVector();
}

proto::RankSet CommunicatorView::KnownMembers() const {
  std::vector<uint32_t> members = Unopened();
  for (const auto& [rank, view] : ranks_) members.push_back(rank);
  return proto::RankSet::Of(std::move(members));
}

std::string CommunicatorView::Describe(Call call) const {
  const auto root = static_cast<uint32_t>(call.root);
  if (call.has_root() && root < members_.size()) {
    call.root = static_cast<int32_t>(members_[root]);
  } else if (call.has_root() && renumbered_.contains(root)) {
    call.root = static_cast<int32_t>(renumbered_.at(root));
  }
  return diagnosis::Describe(call);
}

const LinkView* CommunicatorView::FarEnd(uint32_t rank, const LinkView& link) const {
  const RankView* peer = Find(link.peer);
  if (peer == nullptr) return nullptr;
  const auto far = std::ranges::find_if(
      peer->links, [&](const LinkView& end) { return end.peer == rank && end.lane == link.lane; });
  return far == peer->links.end() ? nullptr : &*far;
}

bool CommunicatorView::IsUndelivered(uint32_t rank, const LinkView& link) const {
  const LinkView* far = link.awaits_recv ? FarEnd(rank, link) : nullptr;
  if (far == nullptr) return false;
  const RankView& peer = *Find(link.peer);
  // A peer that does not answer the root is silent, which says nothing about the link.
  if (!peer.fresh && !peer.departed()) return false;
  // A peer that has only just entered its call has had no time to be heard.
  if (peer.in_call() && !peer.stalled()) return false;
  return far->awaits_send || far->sent > link.received;
}

bool CommunicatorView::IsDown(uint32_t rank, const LinkView& link) const {
  if (!IsUndelivered(rank, link)) return false;
  // Ranks answer a probe at different moments. A peer that was late, or has just thawed, can send
  // and finish its call between the answer of `rank` and its own.
  const RankView& peer = *Find(link.peer);
  return peer.stalled() || round_start_ - peer.last_send >= timeouts::kDelivery;
}

uint64_t CommunicatorView::AwaitedSequence() const {
  uint64_t sequence = 0;
  for (const auto& [rank, view] : ranks_) {
    if (view.stalled() && view.current->is_collective()) {
      sequence = std::max(sequence, view.history->sequence);
    }
  }
  return sequence;
}

Confirmation::Confirmation(const CommunicatorView& communicator) : communicator_(communicator) {
  // The classes are ordered by sequence first.
  if (!communicator.ranks().empty() && communicator.ranks().size() >= communicator.size()) {
    reached_by_all_ = communicator.classes().begin()->first.sequence;
  }
}

bool Confirmation::Covers(uint32_t rank) const {
  const RankView& leaver = communicator_.ranks().at(rank);
  return leaver.history->sequence <= reached_by_all_ &&
         std::ranges::all_of(leaver.links, [&](const LinkView& link) {
           if (!link.carries_transfers() || link.sent == 0) return true;
           const RankView* peer = communicator_.Find(link.peer);
           const LinkView* far = communicator_.FarEnd(rank, link);
           return (peer != nullptr && peer->departed()) ||
                  (far != nullptr && far->received >= link.sent);
         });
}

}  // namespace muster::diagnosis
