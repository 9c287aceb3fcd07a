#include "daemon/observer/core/diagnosis.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "daemon/observer/core/endings.h"
#include "daemon/observer/core/stall.h"
#include "daemon/observer/core/times.h"
#include "proto/diagnosis/pace.h"
#include "proto/history/endings.h"
#include "proto/report/text.h"

namespace muster::observer {
namespace {

using proto::Cause;
using proto::confidence::kLikely;
using proto::confidence::kObserved;

constexpr uint64_t kFewestPacingCalls = 20;

bool Repeats(const v1::Finding& found, const Findings& findings) {
  return std::ranges::any_of(findings, [&](const v1::Finding& other) {
    return other.cause() == found.cause() && other.ranks() == found.ranks();
  });
}

// Adds the audit's mismatches, but for those about ranks that a mismatch already names.
void AddAudited(const Audit& audit, Findings& findings) {
  for (const auto& [group, mismatch] : audit.mismatches()) {
    if (!Repeats(mismatch.finding, findings)) findings.push_back(mismatch.finding);
  }
}

std::optional<v1::Finding> FindSlowRanks(const Scene& scene) {
  std::vector<diagnosis::PaceGroup> groups;
  for (const auto& [id, group] : scene.groups()) {
    // A group that has only formed ties no rank to another's speed.
    if (group.seats[0].entered < kFewestPacingCalls) continue;
    diagnosis::PaceGroup& members = groups.emplace_back();
    for (const GroupView::Seat& seat : group.seats) {
      const RankView& rank = scene.ranks()[seat.rank];
      if (rank.seen() && !rank.ended()) members.emplace_back(seat.rank, &rank.snapshot.pace());
    }
  }
  std::optional<v1::Finding> slow = diagnosis::FindSlow(groups);
  if (!slow) return slow;
  for (std::string& host : scene.roster().HostsOf(proto::SuspectsOf(*slow).ToVector())) {
    slow->add_hosts(std::move(host));
  }
  return slow;
}

v1::Finding BlameStragglers(const Scene& scene, const WaitGraph& graph, const Ranks& ranks) {
  // In a blind group a small send or a broadcast may have completed without its partner.
  const bool surely_awaited = std::ranges::any_of(graph.CallsLacking(ranks[0]), [&](auto node) {
    return !scene.groups().at(graph.CallAt(node).waiters[0].call->group()).blind;
  });
  v1::Finding finding = BlameAwaited(
      scene, graph, Cause::kStraggler, ranks, surely_awaited ? kObserved : kLikely,
      "alive, and not yet in the call",
      "see why it takes so long there; `muster stacks` shows every rank's whole stack");
  const v1::RankSnapshot& first = scene.ranks()[ranks[0]].snapshot;
  const std::string who = ranks.size() > 1 ? Phrase({ranks[0]}) + ": " : "";
  if (!first.calls().empty()) {
    const v1::ObservedCall& last = *first.calls().rbegin();
    proto::AddEvidence(
        finding, "last call",
        absl::StrCat(who, scene.Describe(last), ", ",
                     proto::FormatDuration(BoundedDuration(first.idle_ms())), " ago"));
  }
  const char* state = first.process_state() == 'R'   ? "running"
                      : first.process_state() == 'D' ? "blocked in the kernel, as on a disk"
                                                     : "sleeping";
  proto::AddEvidence(finding, "process",
                     absl::StrCat(who, "pid ", scene.roster().Find(ranks[0])->pid, ", ", state));
  return finding;
}

std::vector<std::string> ListUnseen(const Scene& scene, bool missing_are_absent) {
  using Sight = RankView::Sight;
  std::vector<std::string> unseen;
  const auto add = [&](const auto& predicate, absl::string_view why) {
    const Ranks ranks = scene.RanksWhere(predicate);
    if (!ranks.empty()) unseen.push_back(absl::StrCat(Phrase(ranks), ": ", why));
  };
  add([&](const RankView& r) { return r.sight == Sight::kMissing && !missing_are_absent; },
      "no observer has reported from there");
  add(
      [](const RankView& r) {
        return r.sight != Sight::kMissing && !r.seen() && r.snapshot.stepped_aside().empty();
      },
      "the observer there has ended or does not answer");
  const auto aside = [](const RankView& r) { return !r.snapshot.stepped_aside().empty(); };
  if (const auto first = std::ranges::find_if(scene.ranks(), aside); first != scene.ranks().end()) {
    add(aside, "the observer has stepped aside: " + first->snapshot.stepped_aside());
  }
  if (std::ranges::any_of(scene.groups(), [](const auto& group) { return group.second.blind; })) {
    unseen.emplace_back("whether calls that all ranks have entered complete");
  }
  return unseen;
}

void AddAwaited(const Scene& scene, const WaitGraph& graph, const Stall& stall,
                const Diagnosis& before, bool missing_are_absent, Findings& findings) {
  if (missing_are_absent && !stall.missing.empty()) {
    findings.push_back(BlameAwaited(
        scene, graph, Cause::kNeverConnected, stall.missing, kLikely,
        "not seen to begin forming the job",
        "check that they were launched, with MUSTER_OBSERVE=1, and what they do before that"));
  }
  // A rank that has only just come out of a wait of its own is not yet the cause of anything.
  Ranks stragglers = stall.stragglers;
  std::erase_if(stragglers, [&](uint32_t rank) {
    return BoundedDuration(scene.ranks()[rank].snapshot.idle_ms()) < kStalled &&
           !before.awaited.contains(rank);
  });
  if (!stragglers.empty()) findings.push_back(BlameStragglers(scene, graph, stragglers));
  if (findings.empty() && !stall.silent.empty()) {
    findings.push_back(BlameAwaited(scene, graph, Cause::kSilent, stall.silent, kLikely,
                                    "the observer on that host has stopped answering"));
  }
  if (findings.empty() && stall.transport) findings.push_back(*stall.transport);
}

// Whether the stall of `before` had ended when `ended` did: that rank and the awaited ranks have
// all made calls since.
bool HasMovedOn(const Scene& scene, const Diagnosis& before, uint32_t ended) {
  const auto moved = [&](uint32_t rank) {
    return scene.ranks()[rank].snapshot.total_calls() > before.calls_made[rank];
  };
  return moved(ended) &&
         (before.findings.empty() ||
          std::ranges::all_of(proto::SuspectsOf(before.findings[0]).ToVector(), moved));
}

}  // namespace

Diagnosis Diagnose(const Scene& scene, const Audit& audit, const Diagnosis& before,
                   bool missing_are_absent, Instant now) {
  const WaitGraph graph(scene, /*after_failure=*/false);
  const Stall stall = ExplainStall(scene, graph, audit);
  Diagnosis result{.longest_wait = graph.longest(),
                   .not_checked = ListUnseen(scene, missing_are_absent),
                   .awaited = proto::RankSet::Of(stall.stragglers)};
  Findings& findings = result.findings;
  const Ranks stopped = scene.RanksWhere([](const RankView& r) { return r.seen() && r.stopped(); });
  const bool long_wait = graph.longest() >= timeouts::kStuck;
  // A rank may be stopped for a moment, as by a profiler.
  const bool frozen = std::ranges::any_of(
      stopped, [&](uint32_t rank) { return !graph.CallsLacking(rank).empty(); });
  const bool all_frozen = !stopped.empty() && scene.RanksWhere([](const RankView& r) {
                                                     return r.seen() && !r.ended();
                                                   }).size() == stopped.size();
  if (long_wait) findings = stall.mismatches;
  if ((frozen && long_wait) || all_frozen) {
    findings.push_back(BlameAwaited(scene, graph, Cause::kStopped, stopped, kObserved,
                                    absl::StrCat("pid ", scene.roster().Find(stopped[0])->pid,
                                                 " is stopped by a signal or a debugger")));
  }
  if (long_wait) {
    AddAwaited(scene, graph, stall, before, missing_are_absent, findings);
    // The others may have waited for somebody else until that rank's last call went through, and
    // their observers may be late to see that it did.
    result.hopeless = std::ranges::any_of(stall.ended, [&](uint32_t rank) {
      return now - scene.ranks()[rank].ended_at >= timeouts::kStuck;
    });
  }
  const bool out_of_sight =
      !stall.unobserved.empty() || !stall.missing.empty() || stall.lacks_unknown_members;
  result.stuck = !findings.empty() || (long_wait && out_of_sight);
  if (result.stuck) {
    result.waiting = graph.waiting();
    for (const RankView& rank : scene.ranks())
      result.calls_made.push_back(rank.snapshot.total_calls());
    if (findings.empty()) {
      result.not_checked.emplace_back("whom the ranks wait for: the waiting leads out of sight");
    }
  }
  for (const auto& [group, mismatch] : audit.mismatches()) {
    if (Repeats(mismatch.finding, findings)) continue;
    result.awaits_votes |= mismatch.premature;
    if (!mismatch.premature) findings.push_back(mismatch.finding);
  }
  if (!result.stuck) {
    if (std::optional<v1::Finding> slow = FindSlowRanks(scene)) findings.push_back(*slow);
  }
  return result;
}

void CloseVotes(const Audit& audit, Diagnosis& diagnosis) {
  if (std::exchange(diagnosis.awaits_votes, false)) AddAudited(audit, diagnosis.findings);
}

bool HasFailedRank(const Scene& scene) { return std::ranges::any_of(scene.ranks(), HasFailed); }

Findings ExplainFailure(const Scene& scene, const Audit& audit, const Diagnosis& before) {
  const WaitGraph graph(scene, /*after_failure=*/true);
  const Stall stall = ExplainStall(scene, graph, audit);
  const Ranks first = FirstToEnd(scene, stall.ended);
  const RankView& rank = scene.ranks()[first[0]];

  const bool was_stuck = before.stuck && !HasMovedOn(scene, before, first[0]);

  // What came before the first ending is its cause, unless that ending has a cause of its own.
  Findings findings;
  if (MayFollowFromAStall(rank)) {
    findings = stall.mismatches;
    for (const auto& [group, mismatch] : audit.mismatches()) {
      if (findings.empty() && DiedIn(rank, group)) findings.push_back(mismatch.finding);
    }
    if (findings.empty() && was_stuck) findings = before.findings;
    if (findings.empty() && stall.ended.empty() && !stall.stragglers.empty() && GaveUp(rank)) {
      findings.push_back(BlameStragglers(scene, graph, stall.stragglers));
    }
  }
  // The rank that has failed first may be out of sight, as when its observer was killed with it.
  const Ranks unseen = scene.RanksWhere([](const RankView& each) { return !each.seen(); });
  if (findings.empty() && !unseen.empty() && history::IsReaction(EndingOf(scene, first[0]))) {
    findings.push_back(scene.roster().Blame(
        Cause::kExited, unseen, proto::confidence::kUnknown,
        "the ranks in sight have only lost a connection, and no observer tells of these",
        "look at the launcher's log on their hosts"));
  }
  const bool consequence = !findings.empty();
  findings.push_back(ExplainEnding(scene, graph, first));
  findings.back().set_consequence(consequence);
  // A death in a job that was already stuck must not hide why it was.
  if (!consequence) {
    std::ranges::copy(was_stuck ? before.findings : stall.mismatches, std::back_inserter(findings));
  }
  AddAudited(audit, findings);
  return findings;
}

}  // namespace muster::observer
