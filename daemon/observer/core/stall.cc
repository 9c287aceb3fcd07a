#include "daemon/observer/core/stall.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"
#include "daemon/observer/core/calls.h"
#include "daemon/observer/core/camps.h"
#include "daemon/observer/core/times.h"
#include "proto/report/text.h"

namespace muster::observer {
namespace {

using Node = WaitGraph::Node;
using Party = WaitGraph::Party;

constexpr size_t kMaxMismatches = 16;
constexpr ptrdiff_t kMaxCallsShown = 2;
// A mismatch this many collectives before a stall of the same group is taken for its cause.
constexpr uint64_t kMaxSlip = 64;

Ranks RanksOf(const std::vector<Party>& parties) {
  Ranks ranks;
  for (const Party& party : parties) ranks.push_back(party.rank);
  return ranks;
}

Duration WaitOf(const WaitGraph::Call& call) {
  uint64_t longest = 0;
  for (const Party& party : call.waiters) longest = std::max(longest, party.call->waited_ms());
  return BoundedDuration(longest);
}

std::string GroupOf(const Scene& scene, const v1::ObservedCall& call) {
  return scene.DescribeGroup(call.group(), call.group_name());
}

v1::Finding ExplainDifference(const Scene& scene, const WaitGraph::Call& call) {
  const v1::ObservedCall& first = *call.parties[0].call;
  const v1::CallShape* other = &first.shape();
  Camps camps;
  for (const auto& [rank, its_call] : call.parties) {
    const uint64_t signature = SignatureOf(its_call->shape());
    camps.Add(signature, scene.Describe(*its_call), {rank});
    if (signature != SignatureOf(first.shape())) other = &its_call->shape();
  }
  if (IsTransfer(first.shape())) {
    return camps.Blame(scene, "a send is longer than its receive",
                       "give the receive as many elements as the send has");
  }
  const size_t size = scene.groups().at(first.group()).size;
  camps.AddUndecided(size - std::min(size, call.parties.size()));
  return camps.Blame(scene,
                     absl::StrCat("the ranks differ in collective ", first.sequence(), " of ",
                                  GroupOf(scene, first)),
                     AdviceOnMismatch(first.shape(), *other));
}

// The waiters that have made another number of calls than most like ranks in the same call. Such a
// rank has skipped a call or added one, however many ranks it now waits with.
Ranks OutOfStep(const Scene& scene, const WaitGraph::Call& call) {
  std::map<uint64_t, std::map<uint64_t, Ranks>> by_role;
  for (const Party& party : call.waiters) {
    const v1::RankSnapshot& snapshot = scene.ranks()[party.rank].snapshot;
    by_role[snapshot.pace().role()][snapshot.total_calls()].push_back(party.rank);
  }
  Ranks odd;
  for (const auto& [role, by_total] : by_role) {
    size_t all = 0;
    size_t most = 0;
    for (const auto& [total, ranks] : by_total) {
      all += ranks.size();
      most = std::max(most, ranks.size());
    }
    for (const auto& [total, ranks] : by_total) {
      if (2 * most > all && ranks.size() < most) odd.insert(odd.end(), ranks.begin(), ranks.end());
    }
  }
  return odd;
}

v1::Finding ExplainCycle(const Scene& scene, const WaitGraph& graph,
                         const std::vector<Node>& cycle) {
  const auto in_cycle = [&](uint32_t rank) { return std::ranges::binary_search(cycle, rank); };
  Camps camps;
  Ranks ranks;
  Ranks odd;
  bool only_transfers = true;
  for (const Node node : cycle) {
    if (graph.IsRank(node)) {
      ranks.push_back(node);
      continue;
    }
    const WaitGraph::Call& call = graph.CallAt(node);
    const v1::ObservedCall& first = *call.waiters[0].call;
    const bool transfer = IsTransfer(first.shape());
    only_transfers &= transfer;
    const std::string where = transfer ? "" : "in " + GroupOf(scene, first) + ": ";
    const std::string lacking = "; lacks " + Phrase(graph.Next(node));
    for (const Party& party : call.waiters) {
      if (!in_cycle(party.rank)) continue;
      camps.Add(node, absl::StrCat(where, scene.Describe(*party.call), transfer ? "" : lacking),
                {party.rank});
    }
    camps.AddSupport(node,
                     std::ranges::count_if(call.waiters, std::not_fn(in_cycle), &Party::rank));
    std::ranges::copy_if(OutOfStep(scene, call), std::back_inserter(odd), in_cycle);
  }
  const std::string detail = absl::StrCat("a deadlock: ", Phrase(ranks), " wait for each other");
  if (only_transfers) {
    return camps.Blame(scene, ranks, proto::confidence::kObserved, detail,
                       "let one side receive first, or start both transfers together, as "
                       "batch_isend_irecv does; check that the tags agree");
  }
  constexpr char kAdvice[] =
      "every rank must use its groups in the same order: look for a call that a branch skips or "
      "adds";
  return odd.empty() ? camps.Blame(scene, detail, kAdvice)
                     : camps.Blame(scene, odd, proto::confidence::kLikely, detail, kAdvice);
}

// PyTorch names a group by counting new_group calls. So a rank that skips one gives the next group
// the name of another, and the members of both then wait in each other's rendezvous.
std::optional<v1::Finding> ExplainNameClash(const Scene& scene, const v1::ObservedCall& stalled) {
  if (stalled.shape().kind() != v1::CallShape::CONNECT) return std::nullopt;
  Camps camps;
  std::set<uint64_t> groups;
  for (const RankView& rank : scene.ranks()) {
    for (const v1::ObservedCall& call : rank.snapshot.calls()) {
      const auto group = scene.groups().find(call.group());
      if (call.shape().kind() != v1::CallShape::CONNECT ||
          call.group_name() != stalled.group_name() || group == scene.groups().end() ||
          !groups.insert(call.group()).second) {
        continue;
      }
      Ranks openers;
      for (const GroupView::Seat& seat : group->second.seats) openers.push_back(seat.rank);
      camps.Add(call.group(), absl::StrCat(GroupOf(scene, call), ": ", scene.Describe(call)),
                openers);
    }
  }
  if (!camps.split()) return std::nullopt;
  return camps.Blame(scene, "the ranks form different groups under one name",
                     "every rank must call new_group for every group, in the same order, also for "
                     "those in which it is no member");
}

std::optional<v1::Finding> ExplainJam(const Scene& scene, const WaitGraph::Call& call) {
  const v1::ObservedCall& first = *call.waiters[0].call;
  const Duration patience =
      (first.on_device() ? kDeviceCallPatience : kHostCallPatience) +
      BoundedDuration(std::max<int64_t>(first.shape().count(), 0) / kSlowElementsPerMs);
  // The call can have begun only when the last of its parties arrived.
  uint64_t shortest = UINT64_MAX;
  for (const Party& party : call.parties) {
    const bool posted = party.call->state() == v1::ObservedCall::POSTED;
    shortest = std::min(shortest, posted || party.call->state() == v1::ObservedCall::DONE
                                      ? scene.ranks()[party.rank].snapshot.idle_ms()
                                      : party.call->waited_ms());
  }
  if (BoundedDuration(shortest) < patience) return std::nullopt;
  if (std::optional<v1::Finding> clash = ExplainNameClash(scene, first)) return clash;
  v1::Finding finding = proto::MakeFinding(
      proto::Cause::kTransportStalled, {}, proto::confidence::kLikely,
      absl::StrCat("every member has entered the call alike, and it has not completed in ",
                   proto::FormatDuration(BoundedDuration(shortest)),
                   ", so the fault lies in a device or in the network"));
  proto::AddEvidence(finding, Phrase(RanksOf(call.waiters)), scene.Describe(first));
  proto::AddEvidence(finding, "in", GroupOf(scene, first));
  return finding;
}

void Classify(const Scene& scene, uint32_t rank, Stall& stall) {
  const RankView& view = scene.ranks()[rank];
  switch (view.sight) {
    case RankView::Sight::kMissing:
      return stall.missing.push_back(rank);
    case RankView::Sight::kUnknown:
      return stall.unobserved.push_back(rank);
    case RankView::Sight::kSilent:
      return stall.silent.push_back(rank);
    case RankView::Sight::kSeen:
      if (!view.stopped()) (view.ended() ? stall.ended : stall.stragglers).push_back(rank);
  }
}

}  // namespace

Stall ExplainStall(const Scene& scene, const WaitGraph& graph, const Audit& audit) {
  Stall stall;
  std::set<std::string> blamed;
  const auto add = [&](v1::Finding finding) {
    if (blamed.insert(finding.ranks()).second) stall.mismatches.push_back(std::move(finding));
  };
  for (const std::vector<Node>& sink : graph.Sinks()) {
    if (graph.IsRank(sink[0]) && sink.size() == 1) {
      Classify(scene, sink[0], stall);
      continue;
    }
    if (stall.mismatches.size() >= kMaxMismatches) continue;
    if (sink.size() > 1) {
      add(ExplainCycle(scene, graph, sink));
      continue;
    }
    const WaitGraph::Call& call = graph.CallAt(sink[0]);
    const v1::ObservedCall& first = *call.waiters[0].call;
    // Ranks that have fallen out of step may go on for a while before they stall.
    const auto earlier = audit.mismatches().find(first.group());
    if (earlier != audit.mismatches().end() && !IsTransfer(first.shape()) &&
        earlier->second.sequence + kMaxSlip >= first.sequence()) {
      add(earlier->second.finding);
    } else if (call.differs) {
      add(ExplainDifference(scene, call));
    } else if (call.lacks_unknown_members) {
      stall.lacks_unknown_members = true;
    } else if (!stall.transport) {
      stall.transport = ExplainJam(scene, call);
    }
  }
  return stall;
}

v1::Finding BlameAwaited(const Scene& scene, const WaitGraph& graph, proto::Cause cause,
                         const Ranks& suspects, absl::string_view confidence,
                         absl::string_view what_they_do, absl::string_view advice) {
  std::set<Node> nodes;
  for (const uint32_t rank : suspects) {
    nodes.insert(graph.CallsLacking(rank).begin(), graph.CallsLacking(rank).end());
  }
  std::vector<const WaitGraph::Call*> calls;
  for (const Node node : nodes) calls.push_back(&graph.CallAt(node));
  const auto shown = calls.begin() + std::min(std::ssize(calls), kMaxCallsShown);
  std::ranges::partial_sort(calls, shown, std::greater(),
                            [](const auto* call) { return WaitOf(*call); });
  calls.erase(shown, calls.end());

  std::string detail(what_they_do);
  if (!calls.empty() && WaitOf(*calls[0]) >= kStalled) {
    absl::StrAppend(&detail, ", and others have waited for ",
                    proto::FormatDuration(WaitOf(*calls[0])));
  }
  v1::Finding finding = scene.roster().Blame(cause, suspects, confidence, detail, advice);
  for (const WaitGraph::Call* call : calls) {
    proto::AddEvidence(finding, "awaited",
                       absl::StrCat("by ", Phrase(RanksOf(call->waiters)), " in ",
                                    scene.Describe(*call->waiters[0].call)));
  }
  return finding;
}

}  // namespace muster::observer
