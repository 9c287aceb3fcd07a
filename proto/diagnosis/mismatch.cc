#include "proto/diagnosis/mismatch.h"

#include <algorithm>
#include <set>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

namespace muster::diagnosis {
namespace {

using proto::Cause;
using proto::confidence::kObserved;

// Ranks read the evidence under this label, so the label and the form of its text are part of the
// wire.
constexpr absl::string_view kCrossedLabel = "crossed";

// The first members to make a call may be the mistaken ones, so their lead is no evidence.
Mismatch Weigh(v1::Finding finding, const Vote& vote, size_t members) {
  const bool settled = vote.voters() >= members || vote.largest() * 2 > members;
  if (!settled) finding.set_confidence(proto::confidence::kUnknown);
  return {std::move(finding), settled};
}

// The number of the first collective for which two classes of ranks have different calls.
std::optional<uint64_t> FirstDivergence(const CommunicatorView& communicator) {
  std::map<uint64_t, Call> calls;
  std::optional<uint64_t> first;
  for (const auto& [history, ranks] : communicator.classes()) {
    for (uint64_t back = 0; back <= history.recent.size(); ++back) {
      const uint64_t number = history.sequence + 1 - back;
      const std::optional<Call> call = history.CallAt(number);
      if (call && calls.try_emplace(number, *call).first->second != *call) {
        first = std::min(first.value_or(number), number);
      }
    }
  }
  return first;
}

Mismatch ExplainDivergence(const Roster& roster, const CommunicatorView& communicator,
                           uint64_t number, bool after_failure) {
  Vote vote;
  Ranks exited;
  Ranks destroyed;
  for (const auto& [history, ranks] : communicator.classes()) {
    const std::optional<Call> call = history.CallAt(number);
    if (!call) continue;
    if (number > history.sequence) {
      Ranks& left = history.departure == Departure::kExited ? exited : destroyed;
      left.insert(left.end(), ranks.begin(), ranks.end());
    }
    vote.Add(communicator.Describe(*call), ranks);
  }
  if (!exited.empty()) {
    return {roster.Blame(Cause::kExited, exited, kObserved,
                         absl::StrCat("the process ended normally, but before collective ", number,
                                      ", which other ranks have entered"),
                         proto::InfoOf(Cause::kCollectiveMismatch).advice)};
  }
  if (after_failure && !destroyed.empty()) {
    return {roster.Blame(
        Cause::kCollectiveMismatch, destroyed, kObserved,
        absl::StrCat("after another communicator failed, this one was destroyed before collective ",
                     number, ", which other ranks have entered"),
        "look at that earlier failure first")};
  }
  return Weigh(
      vote.Blame(roster, Cause::kCollectiveMismatch, absl::StrCat("collective ", number, " is")),
      vote, communicator.size());
}

// Ranks whose recorded calls are equal, but whose digests are not.
std::optional<Mismatch> FindHiddenDivergence(const Roster& roster,
                                             const CommunicatorView& communicator) {
  const auto& classes = communicator.classes();
  // The classes are ordered by sequence and then by digest, so a difference shows in neighbours.
  const auto split = std::ranges::adjacent_find(classes, [](const auto& a, const auto& b) {
    return a.first.sequence != 0 && a.first.sequence == b.first.sequence &&
           a.first.digest >> 32 != b.first.digest >> 32;
  });
  if (split == classes.end()) return std::nullopt;
  const uint64_t number = split->first.sequence;
  Vote vote;
  for (const auto& [history, ranks] : classes) {
    if (history.sequence == number) vote.Add(absl::StrCat(absl::Hex(history.digest >> 32)), ranks);
  }
  return Weigh(
      vote.Blame(roster, Cause::kCollectiveMismatch,
                 absl::StrCat("the ranks chose different algorithms, or differed in a call that "
                              "is no longer recorded: up to collective ",
                              number, " the digest is"),
                 "give every rank the same tuner plugin and tuning file, and the same calls"),
      vote, communicator.size());
}

// A blocked rank that waits for a peer which has left the communicator, or has left the job
// without ever opening the communicator.
std::optional<Mismatch> FindDesertion(const Roster& roster, const CommunicatorView& communicator,
                                      const std::set<uint32_t>& blocked) {
  for (const uint32_t rank : blocked) {
    const RankView& view = communicator.ranks().at(rank);
    for (const LinkView& link : view.links) {
      if (!link.awaited()) continue;
      const RankView* peer = communicator.Find(link.peer);
      const Member* member = roster.Find(link.peer);
      if (peer != nullptr && peer->departed() && link.carries_transfers()) {
        const bool exited = peer->history->departure == Departure::kExited;
        return Mismatch{roster.Blame(
            exited ? Cause::kExited : Cause::kCollectiveMismatch, {link.peer}, kObserved,
            absl::StrCat("it has left the communicator, while rank ", rank, " waits for it in ",
                         communicator.Describe(*view.current)),
            "match every send with a receive")};
      }
      if (peer == nullptr && view.current->kind == v1::CallRecord::CONNECT && member != nullptr &&
          member->presence != Member::Presence::kHere) {
        return Mismatch{roster.Blame(
            Cause::kExited, {link.peer}, kObserved,
            absl::StrCat("it has left the job, while rank ", rank,
                         " waits for it to form a communicator"),
            "make every member of a subgroup create it, with the same ranks and name")};
      }
    }
  }
  return std::nullopt;
}

// A blocked rank that receives from any source, when all the other members have left.
std::optional<Mismatch> FindLastListener(const Roster& roster, const CommunicatorView& communicator,
                                         const std::set<uint32_t>& blocked) {
  if (blocked.size() != 1) return std::nullopt;
  const uint32_t listener = *blocked.begin();
  const Call& call = *communicator.ranks().at(listener).current;
  if (!call.takes_any_source()) return std::nullopt;
  Ranks left;
  for (const auto& [rank, view] : communicator.ranks()) {
    if (view.departed()) left.push_back(rank);
  }
  if (left.size() + 1 < communicator.size()) return std::nullopt;
  return Mismatch{
      roster.Blame(Cause::kCollectiveMismatch, left, kObserved,
                   absl::StrCat("every possible sender has left the communicator, while rank ",
                                listener, " waits in ", communicator.Describe(call)),
                   "match every send with a receive")};
}

// Removes from `blocked` every rank that waits, directly or through others, for a rank that is not
// blocked. The ranks that remain wait only for each other.
void KeepDeadlocked(const CommunicatorView& communicator, std::set<uint32_t>& blocked) {
  std::multimap<uint32_t, uint32_t> waiters;  // By the rank that they wait for.
  Ranks hopeful;
  for (const uint32_t rank : blocked) {
    bool waits = false;
    for (const LinkView& link : communicator.ranks().at(rank).links) {
      if (!link.awaited()) continue;
      waits = true;
      waiters.emplace(link.peer, rank);
      if (!blocked.contains(link.peer)) hopeful.push_back(rank);
    }
    if (!waits) hopeful.push_back(rank);
  }
  while (!hopeful.empty()) {
    const uint32_t rank = hopeful.back();
    hopeful.pop_back();
    if (blocked.erase(rank) == 0) continue;
    for (auto [it, end] = waiters.equal_range(rank); it != end; ++it) hopeful.push_back(it->second);
  }
}

// Counts the members that are in one of these calls, under the call's text and `suffix`. Those that
// have only just entered count too, since they could tip the majority.
void AddCallers(const CommunicatorView& communicator, const std::set<Call>& calls,
                absl::string_view suffix, Vote& vote) {
  for (const auto& [rank, view] : communicator.ranks()) {
    if (view.in_call() && calls.contains(*view.current)) {
      vote.Add(absl::StrCat(communicator.Describe(*view.current), suffix), rank);
    }
  }
}

std::optional<v1::Finding> ExplainCycle(const Roster& roster, const CommunicatorView& communicator,
                                        std::set<uint32_t> blocked) {
  KeepDeadlocked(communicator, blocked);
  std::set<Call> calls;
  for (const uint32_t rank : blocked) calls.insert(*communicator.ranks().at(rank).current);
  if (std::ranges::none_of(calls, &Call::is_transfer)) return std::nullopt;
  Vote vote;
  AddCallers(communicator, calls, "", vote);
  if (!vote.split()) return std::nullopt;
  return vote.Blame(roster, Cause::kCollectiveMismatch, "ranks wait for each other, in",
                    "match every send with a receive, and put exchanges in a group");
}

// A call that nothing can ever match, because its peer has left, or waits for the caller in turn.
std::optional<Mismatch> FindDeadlock(const Roster& roster, const CommunicatorView& communicator) {
  std::set<uint32_t> blocked;
  for (const auto& [rank, view] : communicator.ranks()) {
    if (!view.stalled() || view.waited < timeouts::kDeadlocked) continue;
    blocked.insert(rank);
    // A link that is down explains the waiting, and the calls may well be right.
    for (const LinkView& link : view.links) {
      if (communicator.IsUndelivered(rank, link)) return std::nullopt;
    }
  }
  if (auto desertion = FindDesertion(roster, communicator, blocked)) return desertion;
  if (auto listener = FindLastListener(roster, communicator, blocked)) return listener;
  std::erase_if(blocked, [&](uint32_t rank) { return communicator.ranks().at(rank).can_go_on; });
  std::optional<v1::Finding> cycle = ExplainCycle(roster, communicator, std::move(blocked));
  return cycle ? std::optional(Mismatch{*std::move(cycle)}) : std::nullopt;
}

// For each communicator, those in which a member that it waits for is stalled. Only a stall on the
// thread that uses the first communicator counts, since another thread could still make the call.
std::map<uint64_t, std::set<uint64_t>> Dependencies(const CommunicatorViews& communicators) {
  std::map<std::pair<uint32_t, uint64_t>, uint64_t> stalled_in;  // By rank and thread.
  for (const auto& [id, communicator] : communicators) {
    if (communicator.failed()) continue;
    for (const auto& [rank, view] : communicator.ranks()) {
      if (view.stalled() && !view.can_go_on) stalled_in[{rank, view.thread}] = id;
    }
  }
  std::map<uint64_t, std::set<uint64_t>> dependencies;
  for (const auto& [id, communicator] : communicators) {
    const uint64_t awaited = communicator.failed() ? 0 : communicator.AwaitedSequence();
    for (const auto& [rank, view] : communicator.ranks()) {
      if (!view.fresh || view.current || view.collective_open || view.history->sequence >= awaited)
        continue;
      const auto other = stalled_in.find({rank, view.thread});
      if (other != stalled_in.end()) dependencies[id].insert(other->second);
    }
  }
  return dependencies;
}

// A depth-first search that consumes the edges. Empty if there is no cycle.
std::vector<uint64_t> FindCycle(std::map<uint64_t, std::set<uint64_t>> edges) {
  std::vector<uint64_t> path;
  while (!edges.empty()) {
    if (path.empty()) path.push_back(edges.begin()->first);
    const auto node = edges.find(path.back());
    if (node == edges.end() || node->second.empty()) {
      edges.erase(path.back());
      path.pop_back();
      continue;
    }
    const uint64_t next = node->second.extract(node->second.begin()).value();
    if (const auto at = std::ranges::find(path, next); at != path.end()) return {at, path.end()};
    path.push_back(next);
  }
  return {};
}

}  // namespace

std::optional<Mismatch> FindMismatch(const Roster& roster, const CommunicatorView& communicator,
                                     bool after_failure) {
  if (const auto number = FirstDivergence(communicator)) {
    return ExplainDivergence(roster, communicator, *number, after_failure);
  }
  if (auto hidden = FindHiddenDivergence(roster, communicator)) return hidden;
  return FindDeadlock(roster, communicator);
}

std::optional<v1::Finding> FindMutualWait(const Roster& roster,
                                          const CommunicatorView& communicator) {
  std::set<uint32_t> stalled;
  for (const auto& [rank, view] : communicator.ranks()) {
    if (view.stalled()) stalled.insert(stalled.end(), rank);
  }
  return ExplainCycle(roster, communicator, std::move(stalled));
}

std::optional<Crossing> FindCrossing(const Roster& roster, const CommunicatorViews& communicators) {
  std::vector<uint64_t> cycle = FindCycle(Dependencies(communicators));
  Vote vote;
  std::set<uint32_t> members;
  Duration youngest = Duration::max();  // How long the cycle has been closed.
  for (const uint64_t id : cycle) {
    const CommunicatorView& communicator = communicators.at(id);
    std::set<Call> stalled_calls;
    Duration longest{0};
    for (const auto& [rank, view] : communicator.ranks()) {
      members.insert(rank);
      if (!view.stalled()) continue;
      stalled_calls.insert(*view.current);
      longest = std::max(longest, view.waited);
    }
    youngest = std::min(youngest, longest);
    AddCallers(communicator, stalled_calls,
               absl::StrCat(" of communicator ", absl::Hex(id >> 48, absl::kZeroPad4)), vote);
  }
  if (!vote.split()) return std::nullopt;
  // Members that are late for their call, or for the probe, could still tip the majority.
  auto [finding, settled] =
      Weigh(vote.Blame(roster, Cause::kCollectiveMismatch,
                       "communicators are used in different orders: the call is"),
            vote, members.size());
  if (!settled && youngest < timeouts::kStuck) return std::nullopt;
  proto::AddEvidence(finding, kCrossedLabel,
                     absl::StrJoin(cycle, ", ", [](std::string* out, uint64_t id) {
                       absl::StrAppend(out, absl::Hex(id, absl::kZeroPad16));
                     }));
  return Crossing{std::move(finding), std::move(cycle)};
}

std::vector<uint64_t> CrossedCommunicators(const v1::Finding& finding) {
  std::vector<uint64_t> ids;
  for (const v1::Evidence& evidence : finding.evidence()) {
    if (evidence.label() != kCrossedLabel) continue;
    for (const absl::string_view text : absl::StrSplit(evidence.text(), ", ")) {
      if (uint64_t id = 0; absl::SimpleHexAtoi(text, &id)) ids.push_back(id);
    }
  }
  return ids;
}

}  // namespace muster::diagnosis
