#include "proto/diagnosis/running.h"

#include <algorithm>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "proto/report/finding.h"
#include "proto/report/text.h"

namespace muster::diagnosis {
namespace {

using proto::Cause;
namespace confidence = proto::confidence;
using Departure = RankView::Departure;

constexpr uint32_t kPointToPointLane = 0;
constexpr Duration kDeadlocked{1000};
constexpr char kSameCalls[] = "make every rank issue the same calls in the same order";

bool Awaits(const v1::LinkState& link) { return link.awaits_send() || link.awaits_recv(); }

bool InTransfer(const v1::CommunicatorState& state) {
  return absl::StartsWith(state.current(), "send") || absl::StartsWith(state.current(), "recv");
}

const RankView* SeatOf(const CommunicatorView& communicator, uint32_t rank) {
  const auto seat = communicator.seats.find(rank);
  return seat == communicator.seats.end() ? nullptr : &seat->second;
}

// The other end of `rank`'s link, or null.
const v1::LinkState* FarEnd(const RankView* peer, uint32_t rank, const v1::LinkState& link) {
  if (peer == nullptr || !peer->state) return nullptr;
  for (const v1::LinkState& far : peer->state->links()) {
    if (far.peer() == rank && far.lane() == link.lane()) return &far;
  }
  return nullptr;
}

// The peer has sent, or is trying to, and the rank still gets nothing.
bool Down(const CommunicatorView& communicator, uint32_t rank, const v1::LinkState& link) {
  const RankView* peer = SeatOf(communicator, link.peer());
  const v1::LinkState* far = FarEnd(peer, rank, link);
  if (!link.awaits_recv() || far == nullptr) return false;
  if (!peer->fresh && peer->departure == Departure::kNone) return false;
  // A peer that has only just entered its call has had no time to be heard.
  if (peer->fresh && !peer->state->current().empty() && !peer->stalled()) return false;
  return far->awaits_send() || far->sent() > link.received();
}

// The number of the latest collective in which some rank is stalled, or 0.
uint64_t AwaitedSequence(const CommunicatorView& communicator) {
  uint64_t sequence = 0;
  for (const auto& [rank, seat] : communicator.seats) {
    if (seat.stalled() && !InTransfer(*seat.state)) {
      sequence = std::max(sequence, seat.state->sequence());
    }
  }
  return sequence;
}

// What the rank called as collective `number`, where that is known. Leaving counts as a call.
std::optional<absl::string_view> CallAt(const RankView& seat, uint64_t number) {
  if (!seat.state) return std::nullopt;
  const uint64_t last = seat.state->sequence();
  if (number == last + 1 && seat.departure != Departure::kNone) return "destroy";
  const auto kept = static_cast<uint64_t>(seat.state->recent_size());
  if (number > last || last - number >= kept) return std::nullopt;
  return seat.state->recent(static_cast<int>(kept - 1 - (last - number)));
}

std::optional<uint64_t> FirstDivergence(const CommunicatorView& communicator) {
  std::map<uint64_t, absl::string_view> calls;
  std::optional<uint64_t> first;
  for (const auto& [rank, seat] : communicator.seats) {
    if (!seat.state) continue;
    const uint64_t next = seat.state->sequence() + 1;
    for (uint64_t back = 0; back <= static_cast<uint64_t>(seat.state->recent_size()); ++back) {
      const uint64_t number = next - back;
      const auto call = CallAt(seat, number);
      if (call && calls.try_emplace(number, *call).first->second != *call) {
        first = std::min(first.value_or(number), number);
      }
    }
  }
  return first;
}

Mismatch ExplainDivergence(const Roster& roster, const CommunicatorView& communicator,
                           uint64_t number) {
  Vote vote;
  Ranks exited;
  for (const auto& [rank, seat] : communicator.seats) {
    const auto call = CallAt(seat, number);
    if (!call) continue;
    if (number > seat.state->sequence() && seat.departure == Departure::kExited) {
      exited.push_back(rank);
    }
    vote.Add(std::string(*call), rank);
  }
  if (!exited.empty()) {
    return {roster.Blame(Cause::kExited, exited, confidence::kObserved,
                         absl::StrCat("the process ended normally, but before collective ", number,
                                      ", which other ranks have entered"),
                         kSameCalls)};
  }
  return {vote.Blame(roster, Cause::kCollectiveMismatch, absl::StrCat("collective ", number, " is"),
                     kSameCalls),
          vote.voters() == communicator.size || vote.largest() * 2 > communicator.size};
}

// Calls that read alike, but whose digests do not agree.
std::optional<Mismatch> FindHiddenDivergence(const Roster& roster,
                                             const CommunicatorView& communicator) {
  std::map<uint64_t, Vote> votes;
  for (const auto& [rank, seat] : communicator.seats) {
    if (!seat.state || seat.state->sequence() == 0) continue;
    votes[seat.state->sequence()].Add(absl::StrCat(absl::Hex(seat.state->digest() >> 32)), rank);
  }
  for (const auto& [number, vote] : votes) {
    if (!vote.split()) continue;
    return Mismatch{
        vote.Blame(roster, Cause::kCollectiveMismatch,
                   absl::StrCat("the ranks chose different algorithms, or differed in a call that "
                                "is no longer recorded: up to collective ",
                                number, " the digest is"),
                   "give every rank the same tuner plugin and tuning file, and the same calls"),
        vote.voters() == communicator.size || vote.largest() * 2 > communicator.size};
  }
  return std::nullopt;
}

// A send or receive that nothing can ever match: its peer has left, or waits for it in turn.
std::optional<Mismatch> FindDeadlock(const Roster& roster, const CommunicatorView& communicator) {
  std::set<uint32_t> blocked;
  for (const auto& [rank, seat] : communicator.seats) {
    if (!seat.stalled() || Duration(seat.state->stalled_ms()) < kDeadlocked) continue;
    blocked.insert(rank);
    for (const v1::LinkState& link : seat.state->links()) {
      if (Down(communicator, rank, link)) return std::nullopt;
      const RankView* peer = SeatOf(communicator, link.peer());
      if (Awaits(link) && link.lane() == kPointToPointLane && peer != nullptr &&
          peer->departure != Departure::kNone) {
        return Mismatch{roster.Blame(
            peer->departure == Departure::kExited ? Cause::kExited : Cause::kCollectiveMismatch,
            {link.peer()}, confidence::kObserved,
            absl::StrCat("it has left the communicator, while rank ", rank, " waits for it in ",
                         proto::Printable(seat.state->current())),
            "match every send with a receive")};
      }
    }
  }
  // Keep only the ranks that wait for none but each other.
  std::multimap<uint32_t, uint32_t> waiters;
  Ranks free;
  for (const uint32_t rank : blocked) {
    bool waits = false;
    for (const v1::LinkState& link : communicator.seats.at(rank).state->links()) {
      if (!Awaits(link)) continue;
      waits = true;
      waiters.emplace(link.peer(), rank);
      if (!blocked.contains(link.peer())) free.push_back(rank);
    }
    if (!waits) free.push_back(rank);
  }
  while (!free.empty()) {
    const uint32_t rank = free.back();
    free.pop_back();
    if (blocked.erase(rank) == 0) continue;
    for (auto [it, end] = waiters.equal_range(rank); it != end; ++it) free.push_back(it->second);
  }
  Vote vote;
  bool transfer = false;
  std::set<std::string> calls;
  for (const uint32_t rank : blocked) {
    const v1::CommunicatorState& state = *communicator.seats.at(rank).state;
    transfer |= InTransfer(state);
    calls.insert(state.current());
  }
  // Those that came to the same calls a moment later count towards the majority.
  for (const auto& [rank, seat] : communicator.seats) {
    if (seat.fresh && calls.contains(seat.state->current())) vote.Add(seat.state->current(), rank);
  }
  if (!transfer || !vote.split()) return std::nullopt;
  return Mismatch{vote.Blame(roster, Cause::kCollectiveMismatch, "ranks wait for each other, in",
                             "match every send with a receive, and put exchanges in a group")};
}

// For each communicator, those in which one of its laggards is blocked, on the same thread.
std::map<uint64_t, std::set<uint64_t>> Dependencies(const CommunicatorViews& communicators) {
  std::map<std::pair<uint32_t, uint64_t>, uint64_t> blocked_in;
  for (const auto& [id, communicator] : communicators) {
    for (const auto& [rank, seat] : communicator.seats) {
      if (seat.stalled() && !communicator.failed) blocked_in[{rank, seat.state->thread()}] = id;
    }
  }
  std::map<uint64_t, std::set<uint64_t>> dependencies;
  for (const auto& [id, communicator] : communicators) {
    const uint64_t awaited = communicator.failed ? 0 : AwaitedSequence(communicator);
    for (const auto& [rank, seat] : communicator.seats) {
      if (!seat.fresh || seat.state->sequence() >= awaited || !seat.state->current().empty()) {
        continue;
      }
      const auto other = blocked_in.find({rank, seat.state->thread()});
      if (other != blocked_in.end()) dependencies[id].insert(other->second);
    }
  }
  return dependencies;
}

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

struct Suspects {
  Ranks link_ends;
  std::string link;
  Ranks stragglers;
  std::string awaited_call;
};

void FindSuspects(const CommunicatorView& communicator, const std::set<uint32_t>& busy,
                  Suspects& suspects) {
  const uint64_t awaited = AwaitedSequence(communicator);
  const auto idle = [&](uint32_t rank) {
    const RankView* seat = SeatOf(communicator, rank);
    return seat != nullptr && seat->fresh && !busy.contains(rank);
  };
  const size_t before = suspects.stragglers.size();
  std::string call;
  for (const auto& [rank, seat] : communicator.seats) {
    if (idle(rank) && seat.state->sequence() < awaited) suspects.stragglers.push_back(rank);
    if (!seat.stalled()) continue;
    if (call.empty()) call = seat.state->current();
    for (const v1::LinkState& link : seat.state->links()) {
      if (Down(communicator, rank, link)) {
        suspects.link_ends.insert(suspects.link_ends.end(), {rank, link.peer()});
        suspects.link = absl::StrCat("data from rank ", link.peer(), " does not reach rank ", rank);
      } else if (Awaits(link) && link.lane() == kPointToPointLane && idle(link.peer())) {
        suspects.stragglers.push_back(link.peer());
      }
    }
  }
  if (suspects.stragglers.size() > before) suspects.awaited_call = proto::Printable(call);
}

}  // namespace

std::optional<Mismatch> FindMismatch(const Roster& roster, const CommunicatorView& communicator) {
  if (const auto number = FirstDivergence(communicator)) {
    return ExplainDivergence(roster, communicator, *number);
  }
  if (auto hidden = FindHiddenDivergence(roster, communicator)) return hidden;
  return FindDeadlock(roster, communicator);
}

std::optional<Crossing> FindCrossing(const Roster& roster, const CommunicatorViews& communicators) {
  std::vector<uint64_t> cycle = FindCycle(Dependencies(communicators));
  Vote vote;
  for (const uint64_t id : cycle) {
    for (const auto& [rank, seat] : communicators.at(id).seats) {
      if (!seat.stalled()) continue;
      vote.Add(absl::StrCat(seat.state->current(), " of communicator ",
                            absl::Hex(id >> 48, absl::kZeroPad4)),
               rank);
    }
  }
  if (!vote.split()) return std::nullopt;
  return Crossing{vote.Blame(roster, Cause::kCollectiveMismatch,
                             "communicators are used in different orders: the call is", kSameCalls),
                  std::move(cycle)};
}

Stall ExplainStall(const Roster& roster, const CommunicatorViews& communicators) {
  Stall stall;
  std::set<uint32_t> busy;
  std::set<uint32_t> elsewhere;
  for (const auto& [id, communicator] : communicators) {
    if (communicator.failed) continue;
    for (const auto& [rank, seat] : communicator.seats) {
      if (!seat.fresh || seat.state->current().empty()) continue;
      (communicator.foreign ? elsewhere : busy).insert(rank);
      if (!seat.stalled() || communicator.foreign) continue;
      stall.waiting.push_back(rank);
      stall.longest = std::max(stall.longest, Duration(seat.state->stalled_ms()));
    }
  }
  Suspects suspects;
  for (const auto& [id, communicator] : communicators) {
    if (!communicator.failed && !communicator.foreign) FindSuspects(communicator, busy, suspects);
  }
  if (!suspects.link_ends.empty()) {
    stall.link_down = roster.Blame(
        Cause::kLinkDown, suspects.link_ends, confidence::kLikely,
        suspects.link + ", though both answer the root",
        "check the path between them with `muster preflight`; on EFA, the security group must "
        "allow all traffic to and from itself");
  }
  if (!suspects.stragglers.empty()) {
    stall.stragglers = roster.Blame(
        Cause::kStraggler, suspects.stragglers, confidence::kObserved,
        absl::StrCat("alive, and not yet in the call for which others have waited ",
                     proto::FormatDuration(stall.longest), ": ", suspects.awaited_call),
        "see what they are doing: their output, or a stack trace");
    if (std::ranges::any_of(suspects.stragglers, [&](auto r) { return elsewhere.contains(r); })) {
      stall.stragglers->set_confidence(confidence::kLikely);
      proto::AddEvidence(*stall.stragglers, "busy", "in a communicator of another init");
    }
  }
  return stall;
}

Confirmation::Confirmation(const CommunicatorView& communicator) : communicator_(communicator) {
  if (communicator.seats.size() < communicator.size) reached_ = 0;
  for (const auto& [rank, seat] : communicator.seats) {
    reached_ = std::min(reached_, seat.state ? seat.state->sequence() : 0);
  }
}

bool Confirmation::Covers(uint32_t rank) const {
  const v1::CommunicatorState& state = *communicator_.seats.at(rank).state;
  return state.sequence() <= reached_ &&
         std::ranges::all_of(state.links(), [&](const v1::LinkState& link) {
           if (link.lane() != kPointToPointLane || link.sent() == 0) return true;
           const RankView* peer = SeatOf(communicator_, link.peer());
           const v1::LinkState* far = FarEnd(peer, rank, link);
           return (peer != nullptr && peer->departure != Departure::kNone) ||
                  (far != nullptr && far->received() >= link.sent());
         });
}

}  // namespace muster::diagnosis
