#include "proto/diagnosis/wait_graph.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "proto/report/text.h"

namespace muster::diagnosis {
namespace {

using proto::Cause;
namespace confidence = proto::confidence;

// What the stalled calls of one communicator wait for.
struct Waits {
  std::optional<Call> call;  // Of the first stalled member.
  Ranks awaited;
  Ranks link_ends;  // Of the links that are down: a receiver and then its sender, for each.
};

Waits WaitsOf(const CommunicatorView& communicator) {
  Waits waits;
  bool connecting = false;
  for (const auto& [rank, view] : communicator.ranks()) {
    if (!view.stalled()) continue;
    if (!waits.call) waits.call = view.current;
    connecting |= view.current->kind == v1::CallRecord::CONNECT;
    for (const LinkView& link : view.links) {
      if (communicator.IsDown(rank, link)) {
        waits.link_ends.insert(waits.link_ends.end(), {rank, link.peer});
      } else if (link.awaited() && link.lane == kTransferLane) {
        waits.awaited.push_back(link.peer);
      }
    }
  }
  const uint64_t sequence = communicator.AwaitedSequence();
  for (const auto& [history, ranks] : communicator.classes()) {
    if (history.sequence >= sequence) break;
    waits.awaited.insert(waits.awaited.end(), ranks.begin(), ranks.end());
  }
  // A member that has left is a mismatch, and a member that does not answer is silent.
  std::erase_if(waits.awaited, [&](uint32_t rank) {
    const RankView* view = communicator.Find(rank);
    return view == nullptr || !view->fresh;
  });
  if (connecting) std::ranges::copy(communicator.Unopened(), std::back_inserter(waits.awaited));
  return waits;
}

}  // namespace

WaitGraph::WaitGraph(const Roster& roster, const CommunicatorViews& communicators)
    : roster_(roster), communicators_(communicators) {
  for (const auto& [id, communicator] : communicators) {
    for (const auto& [rank, view] : communicator.ranks()) {
      if (view.fresh) answering_.insert(answering_.end(), rank);
      if (!view.in_call() || communicator.failed_before_round()) continue;
      if (communicator.foreign()) {
        in_foreign_call_.insert(rank);
      } else {
        calls_.emplace(rank, id);
      }
    }
  }
}

Stall WaitGraph::ExplainAll() const {
  std::vector<uint64_t> all;
  for (const auto& [id, communicator] : communicators_) {
    if (!communicator.failed() && !communicator.foreign()) all.push_back(id);
  }
  return Follow(std::move(all));
}

Stall WaitGraph::Explain(uint64_t communicator) const {
  return communicators_.contains(communicator) ? Follow({communicator}) : Stall();
}

Stall WaitGraph::Follow(std::vector<uint64_t> pending) const {
  Stall stall;
  Ranks involved;
  Ranks link_ends;
  Ranks stragglers;
  std::optional<Call> awaited_call;
  std::set<uint64_t> seen(pending.begin(), pending.end());
  for (size_t next = 0; next < pending.size(); ++next) {
    const CommunicatorView& communicator = communicators_.at(pending[next]);
    // A communicator of the whole job has members that may never have reported it.
    const proto::RankSet members = communicator.size() == roster_.world_size()
                                       ? proto::RankSet().Complement(communicator.size())
                                       : communicator.KnownMembers();
    std::ranges::copy(members.ToVector(), std::back_inserter(involved));
    for (const auto& [rank, view] : communicator.ranks()) {
      if (!view.stalled()) continue;
      stall.waiting.push_back(rank);
      stall.longest = std::max(stall.longest, view.waited);
    }
    const Waits waits = WaitsOf(communicator);
    std::ranges::copy(waits.link_ends, std::back_inserter(link_ends));
    for (const uint32_t rank : waits.awaited) {
      const auto [first, end] = calls_.equal_range(rank);
      for (auto call = first; call != end; ++call) {
        if (seen.insert(call->second).second) pending.push_back(call->second);
      }
      if (first != end || !answering_.contains(rank)) continue;
      stragglers.push_back(rank);
      if (!awaited_call) awaited_call = waits.call;
    }
  }
  stall.involved = proto::RankSet::Of(std::move(involved));
  if (!link_ends.empty()) {
    stall.link_down = roster_.Blame(
        Cause::kLinkDown, link_ends, confidence::kLikely,
        absl::StrCat("data from rank ", link_ends[1], " does not reach rank ", link_ends[0],
                     ", though both answer the root"),
        "check the path between them with `muster preflight`; on EFA, the security group must "
        "allow all traffic to and from itself");
  }
  if (awaited_call) {
    // A rank in a call of another init may be waiting there in turn, which this root cannot see.
    const bool elsewhere = std::ranges::any_of(
        stragglers, [&](uint32_t rank) { return in_foreign_call_.contains(rank); });
    stall.stragglers = roster_.Blame(
        Cause::kStraggler, stragglers, elsewhere ? confidence::kLikely : confidence::kObserved,
        absl::StrCat("alive, and not yet in the call for which others have waited ",
                     proto::FormatDuration(stall.longest), ": ", Describe(*awaited_call)));
    if (elsewhere)
      proto::AddEvidence(*stall.stragglers, "busy", "in a communicator of another init");
  }
  return stall;
}

}  // namespace muster::diagnosis
