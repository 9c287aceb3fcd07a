#include "proto/diagnosis/wait_graph.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "proto/diagnosis/mismatch.h"
#include "proto/report/text.h"

namespace muster::diagnosis {
namespace {

using proto::Cause;
namespace confidence = proto::confidence;

// What the stalled calls of one communicator wait for.
struct Waits {
  bool connecting = false;  // Some member waits for the communicator to form.
  Ranks awaited;
  Ranks link_ends;  // Of the links that are down: a receiver and then its sender, for each.
};

Waits WaitsOf(const CommunicatorView& communicator) {
  Waits waits;
  for (const auto& [rank, view] : communicator.ranks()) {
    if (!view.stalled()) continue;
    waits.connecting |= view.current->kind == v1::CallRecord::CONNECT;
    for (const LinkView& link : view.links) {
      if (communicator.IsDown(rank, link)) {
        waits.link_ends.insert(waits.link_ends.end(), {rank, link.peer});
      } else if (link.awaited() && link.carries_transfers() &&
                 !communicator.IsUndelivered(rank, link)) {
        waits.awaited.push_back(link.peer);
      }
    }
  }
  const uint64_t sequence = communicator.AwaitedSequence();
  for (const auto& [history, ranks] : communicator.classes()) {
    if (history.sequence >= sequence) break;
    // A member with an open collective that it does not wait for is held up by others in that one.
    std::ranges::copy_if(ranks, std::back_inserter(waits.awaited), [&](uint32_t rank) {
      const RankView& view = *communicator.Find(rank);
      return view.current || !view.collective_open;
    });
  }
  // A member that has left is a mismatch, and a member that does not answer is silent.
  std::erase_if(waits.awaited, [&](uint32_t rank) {
    const RankView* view = communicator.Find(rank);
    return view == nullptr || !view->fresh;
  });
  if (waits.connecting)
    std::ranges::copy(communicator.Unopened(), std::back_inserter(waits.awaited));
  return waits;
}

}  // namespace

Ranks AwaitedIn(const CommunicatorView& communicator) {
  Ranks awaited = WaitsOf(communicator).awaited;
  for (const auto& [rank, view] : communicator.ranks()) {
    if (!view.fresh && !view.departed()) awaited.push_back(rank);
  }
  return awaited;
}

WaitGraph::WaitGraph(const Roster& roster, const CommunicatorViews& communicators,
                     std::map<uint32_t, Duration> released)
    : roster_(roster), communicators_(communicators), released_(std::move(released)) {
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
  Laggards laggards;
  std::set<uint64_t> entangled;  // Forming, and waiting for a member that is forming another.
  bool all_answer = true;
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
        const RankView& there = *communicators_.at(call->second).Find(rank);
        if (waits.connecting && there.stalled() && there.current->kind == v1::CallRecord::CONNECT) {
          entangled.insert({pending[next], call->second});
        }
      }
      all_answer &= answering_.contains(rank);
      if (first == end && answering_.contains(rank)) laggards.emplace(rank, &communicator);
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
  if (!laggards.empty()) stall.stragglers = BlameStragglers(laggards, stall.longest);
  if (link_ends.empty() && laggards.empty() && all_answer) {
    stall.differing_subgroups = CompareSubgroups(entangled);
    if (stall.differing_subgroups) stall.subgroups = std::move(entangled);
    for (const uint64_t id : pending) {
      if (stall.differing_subgroups || stall.mutual_wait) break;
      stall.mutual_wait = FindMutualWait(roster_, communicators_.at(id));
    }
  }
  return stall;
}

v1::Finding WaitGraph::BlameStragglers(const Laggards& laggards, Duration longest) const {
  Ranks stragglers;
  Ranks excused;
  for (const auto& [rank, communicator] : laggards) {
    const auto released = released_.find(rank);
    (released != released_.end() && released->second < longest ? excused : stragglers)
        .push_back(rank);
  }
  const bool unsure = stragglers.empty();
  if (unsure) stragglers = std::move(excused);
  const CommunicatorView& communicator = *laggards.at(stragglers[0]);
  const auto waiter = std::ranges::find_if(communicator.ranks(),
                                           [](const auto& each) { return each.second.stalled(); });
  // A rank in a call of another init may be waiting there in turn, which this root cannot see.
  const bool elsewhere = std::ranges::any_of(
      stragglers, [&](uint32_t rank) { return in_foreign_call_.contains(rank); });
  v1::Finding finding = roster_.Blame(
      Cause::kStraggler, stragglers,
      unsure      ? confidence::kUnknown
      : elsewhere ? confidence::kLikely
                  : confidence::kObserved,
      absl::StrCat(
          unsure ? "itself held up, or cut off from the root, until a moment ago" : "alive",
          ", and not yet in the call for which others have waited ", proto::FormatDuration(longest),
          ": ", communicator.Describe(*waiter->second.current)));
  if (elsewhere) proto::AddEvidence(finding, "busy", "in a communicator of another init");
  AddGroup(roster_, communicator, finding);
  if (const Member* first = roster_.Find(stragglers[0])) {
    proto::AddEvidence(
        finding, "process",
        absl::StrCat(stragglers.size() > 1 ? absl::StrCat("rank ", first->rank, ": ") : "", "pid ",
                     first->pid));
  }
  return finding;
}

std::optional<v1::Finding> WaitGraph::CompareSubgroups(const std::set<uint64_t>& subgroups) const {
  Vote vote;
  for (const uint64_t id : subgroups) {
    const CommunicatorView& subgroup = communicators_.at(id);
    const std::string text = absl::StrCat("subgroup ", absl::Hex(id >> 48, absl::kZeroPad4),
                                          " with members ", subgroup.KnownMembers().ToString());
    for (const auto& [rank, view] : subgroup.ranks()) vote.Add(text, rank);
  }
  if (!vote.split()) return std::nullopt;
  return vote.Blame(roster_, Cause::kCollectiveMismatch,
                    "ranks wait for each other to form different subgroups:",
                    "give every member the same ranks, in the same order, and the same name; and "
                    "make subgroups in the same order everywhere");
}

void AddGroup(const Roster& roster, const CommunicatorView& communicator, v1::Finding& finding) {
  if (communicator.size() >= roster.world_size()) return;
  proto::AddEvidence(finding, "group", communicator.KnownMembers().Phrase());
}

}  // namespace muster::diagnosis
