#include "daemon/root/core/reporter.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "proto/diagnosis/root_address.h"
#include "proto/history/picture.h"
#include "proto/net/ip.h"
#include "proto/report/text.h"
#include "proto/wire/timeouts.h"

namespace muster::root {
namespace {

using diagnosis::Findings;
using diagnosis::Ranks;
using Presence = diagnosis::Member::Presence;

constexpr uint32_t kRowsPerPage = 16384;
// A verdict goes to every rank, so it must stay small.
constexpr int kMaxWaitingHostsInVerdict = 64;

double Seconds(Instant from, Instant to) {
  return static_cast<double>(Between(from, to).count()) / 1000;
}

v1::Report Header(const Reporter& job) {
  const Formation& formation = job.formation;
  v1::Report report;
  report.set_job(proto::Printable(job.config.identity.job()));
  report.set_step(proto::Printable(job.config.identity.step()));
  report.set_attempt(job.config.identity.attempt());
  report.set_init(proto::Printable(job.config.identity.init()));
  report.set_root(job.config.root);
  report.set_state(job.failures.job_failed() ? proto::state::kFailed
                   : job.ended != kNever     ? proto::state::kFinished
                   : formation.formed()      ? proto::state::kRunning
                                             : proto::state::kJoining);
  report.set_world_size(job.roster.world_size());
  report.set_joined(job.roster.members().size());
  report.set_elapsed_seconds(Seconds(formation.started(), std::min(job.now, job.ended)));
  if (formation.deadline().at() != kNever) {
    report.set_timeout_seconds(Seconds(formation.started(), formation.deadline().at()));
  }
  report.set_arrival_skew_seconds(Seconds(formation.started(), formation.last_arrival()));
  report.set_last_arrival(absl::StrCat(formation.last_arrived()));
  report.mutable_not_checked()->Add(job.not_checked.begin(), job.not_checked.end());
  return report;
}

void AddFindings(const Findings& findings, v1::Report& report) {
  report.mutable_findings()->Add(findings.begin(), findings.end());
}

Ranks Among(const proto::RankSet& set, Ranks ranks) {
  std::erase_if(ranks, [&](uint32_t rank) { return !set.contains(rank); });
  return ranks;
}

Ranks Without(const proto::RankSet& set, Ranks ranks) {
  std::erase_if(ranks, [&](uint32_t rank) { return set.contains(rank); });
  return ranks;
}

bool IsKnown(const v1::Finding& finding) {
  return finding.confidence() != proto::confidence::kUnknown;
}

bool AnyIsKnown(const Findings& findings) { return std::ranges::any_of(findings, IsKnown); }

void PutUnknownLast(Findings& findings) { std::ranges::stable_partition(findings, IsKnown); }

// The unheard ranks that are not to be named, because a frozen or dead musterd makes healthy ranks
// look the same until they have gone past it. If a suspect is `wanted`, and no other unheard rank
// is one, then only those are spared that were themselves seen waiting.
proto::RankSet Bystanders(const Reporter& job, Ranks unheard, bool wanted) {
  const size_t suspects = std::erase_if(
      unheard, [&](uint32_t rank) { return !job.liveness.WayHasJustFailed(rank, job.now); });
  if (wanted && suspects == 0)
    std::erase_if(unheard, [&](uint32_t rank) { return !job.monitor.WasWaiting(rank); });
  return proto::RankSet::Of(std::move(unheard));
}

// What the ranks' records say of a job that is stuck.
Findings ExplainWaits(const diagnosis::Stall& stall, bool formed) {
  Findings findings;
  if (stall.link_down) findings.push_back(*stall.link_down);
  // Before the go, a rank that has not connected yet is late, and no straggler.
  if (stall.stragglers && formed) findings.push_back(*stall.stragglers);
  if (stall.differing_subgroups) findings.push_back(*stall.differing_subgroups);
  if (stall.mutual_wait) findings.push_back(*stall.mutual_wait);
  return findings;
}

// In a job that has failed, what is wrong now probably follows from the failure.
void AddAsConsequences(const Findings& findings, v1::Report& report) {
  for (const v1::Finding& finding : findings) {
    if (std::ranges::count(report.findings(), finding.ranks(), &v1::Finding::ranks) != 0) continue;
    (*report.add_findings() = finding).set_consequence(true);
  }
}

}  // namespace

v1::Report Reporter::Summary() const {
  v1::Report report = Header(*this);
  AddFindings(failures.Current(std::min(now, ended)), report);
  if (failures.job_failed()) roster.ListWaiting(roster.Joined(), report);
  return report;
}

v1::Report Reporter::Diagnose() const {
  const bool formed = formation.formed();
  diagnosis::Stall stall = monitor.Graph(now).ExplainAll();
  if (stall.mutual_wait) stall.mutual_wait->set_confidence(proto::confidence::kUnknown);
  const bool stuck = stall.longest >= timeouts::kStuck;
  const Findings waits = stuck ? ExplainWaits(stall, formed) : Findings();
  const Ranks missing = formed ? Ranks() : roster.Missing();
  const Ranks silent = liveness.Silent(now);
  proto::RankSet bystanders = Bystanders(*this, silent, stuck && !AnyIsKnown(waits));
  // With no other suspect, the silence of a whole host is the best explanation of a wait.
  if ((stuck || !formed) && waits.empty() && missing.empty() && bystanders.size() == silent.size())
    bystanders = {};
  diagnosis::Explanation explanation = diagnosis::ExplainAbsence(
      roster, missing, Without(bystanders, silent), testimonies, liveness.CutOff(silent, now));
  if (!bystanders.empty()) {
    explanation.not_checked.push_back(
        absl::StrCat(bystanders.Phrase(), " (the way from ",
                     proto::CompressHosts(roster.HostsOf(bystanders.ToVector())),
                     " to the root has just failed; ask again in a few seconds)"));
  }
  if (silent.size() > 1 && silent.size() == roster.members().size()) {
    explanation.not_checked.emplace_back(
        "whether the job is suspended, or the root cut off from it (no rank is heard)");
  }
  Findings& findings = explanation.findings;
  diagnosis::DoubtRootAddress(roster, config.root, findings);
  if (roster.conflicted()) findings = diagnosis::FindConflicts(roster);
  findings.insert(findings.end(), waits.begin(), waits.end());
  if (!roster.conflicted()) PutUnknownLast(findings);

  if (failures.job_failed()) {
    v1::Report report = Summary();
    if (stuck) AddAsConsequences(findings, report);
    return report;
  }
  v1::Report report = Header(*this);
  // A rank that is stopped or silent holds the job up also in calls that this root cannot see.
  const bool frozen = !findings.empty() && IsKnown(findings[0]);
  if ((stuck || frozen) && formed) report.set_state(proto::state::kStuck);
  if (stuck && findings.empty()) {
    explanation.not_checked.emplace_back("why the ranks wait: their records name no source");
  }
  // PyTorch finds its ranks through the store, and then makes its calls on NCCL or Gloo.
  if (formed && store_used && !monitor.AnyCollective()) {
    explanation.not_checked.emplace_back(
        "other libraries' collectives, such as NCCL's and Gloo's (MUSTER_OBSERVE=1 shows them)");
  }
  report.mutable_not_checked()->Add(explanation.not_checked.begin(), explanation.not_checked.end());
  AddFindings(findings, report);
  roster.ListWaiting(formed ? proto::RankSet::Of(stall.waiting) : roster.Joined(), report);
  // A rank that keeps others waiting now may already have made a child time out.
  for (const v1::Finding& earlier : failures.Current(now)) {
    const auto repeats = [&](const v1::Finding& finding) {
      return finding.cause() == earlier.cause() && finding.ranks() == earlier.ranks();
    };
    if (std::ranges::none_of(findings, repeats)) *report.add_findings() = earlier;
  }
  if (report.state() == proto::state::kRunning && report.findings().empty()) {
    if (auto slow = monitor.FindSlow()) *report.add_findings() = *std::move(slow);
  }
  return report;
}

Findings Reporter::ExplainTimeout(const diagnosis::WaitGraph& graph, uint64_t communicator,
                                  const Ranks& silent) const {
  const diagnosis::Stall stall = graph.Explain(communicator);
  const auto explain = [&](const Ranks& absent) {
    const Ranks involved = Among(stall.involved, absent);
    return diagnosis::ExplainAbsence(roster, {}, involved, testimonies,
                                     liveness.CutOff(involved, now))
        .findings;
  };
  const Findings waits = ExplainWaits(stall, /*formed=*/true);
  const auto explain_all_but_bystanders = [&](const Ranks& absent) {
    const Ranks involved = Among(stall.involved, absent);
    return explain(Without(Bystanders(*this, involved, !AnyIsKnown(waits)), involved));
  };
  Findings findings = explain_all_but_bystanders(silent);
  findings.insert(findings.end(), waits.begin(), waits.end());
  PutUnknownLast(findings);
  // A timeout may be shorter than the time that missed heartbeats take to tell.
  if (findings.empty()) findings = explain_all_but_bystanders(monitor.unanswered());
  return findings.empty() ? explain(monitor.unanswered()) : findings;
}

Findings Reporter::ExplainBrokenLink(const v1::Finding& link_down) const {
  Ranks gone;
  Ranks unheard;
  for (const uint32_t rank : proto::SuspectsOf(link_down).ToVector()) {
    const diagnosis::Member* member = roster.Find(rank);
    if (member != nullptr && member->presence != Presence::kHere) {
      gone.push_back(rank);
    } else if (member == nullptr || std::ranges::binary_search(monitor.unanswered(), rank)) {
      unheard.push_back(rank);
    }
  }
  if (gone.empty() && unheard.empty()) return {link_down};
  v1::Finding finding =
      gone.empty()
          ? roster.Blame(proto::Cause::kSilent, unheard,
                         liveness.CutOff(unheard, now).empty() ? proto::confidence::kLikely
                                                               : proto::confidence::kUnknown,
                         "a link to it has failed, and it does not answer the root either")
          : roster.Blame(proto::Cause::kExited, gone, proto::confidence::kObserved,
                         "it has left the job, while another rank needs a link to it");
  proto::AddEvidence(finding, "error", link_down.detail());
  return {finding};
}

v1::Report Reporter::ForVerdict(const Findings& findings, const proto::RankSet& members) const {
  v1::Report report = Header(*this);
  report.set_state(proto::state::kFailed);
  AddFindings(findings, report);
  roster.ListWaiting(members, report);
  if (report.waiting_hosts_size() > kMaxWaitingHostsInVerdict) report.clear_waiting_hosts();
  return report;
}

v1::Answer Reporter::Rows(uint32_t first_rank) const {
  v1::Answer answer;
  const uint32_t size = roster.world_size();
  for (uint32_t rank = first_rank; rank < size && rank - first_rank < kRowsPerPage; ++rank) {
    v1::RankRow& row = *answer.add_rows();
    row.set_rank(rank);
    row.set_host(roster.HostOf(rank));
    const diagnosis::Member* member = roster.Find(rank);
    if (member == nullptr) {
      row.set_state("missing");
      continue;
    }
    row.set_address(net::IpText(member->address));
    row.set_port(member->port);
    row.set_pid(member->pid);
    row.set_arrival_seconds(Seconds(formation.started(), member->arrived));
    row.set_state(member->presence == Presence::kExited             ? "exited"
                  : member->presence == Presence::kLeft             ? "left"
                  : ended == kNever && attendance.Silent(rank, now) ? "silent"
                  : formation.formed()                              ? "running"
                  : formation.IsReady(rank)                         ? "ready"
                                                                    : "joined");
  }
  for (const v1::Testimony& testimony : testimonies.testimonies()) {
    for (const v1::Sighting& sighting : testimony.sightings()) {
      const uint32_t index = sighting.rank() - first_rank;
      if (!sighting.stopped() || index >= static_cast<uint32_t>(answer.rows_size())) continue;
      v1::RankRow& row = *answer.mutable_rows(static_cast<int>(index));
      if (row.state() == "silent") row.set_state("stopped");
    }
  }
  for (const auto& [id, communicator] : monitor.communicators()) {
    if (communicator.failed()) continue;
    for (const auto& [rank, view] : communicator.ranks()) {
      const uint32_t index = rank - first_rank;
      if (!view.stalled() || index >= static_cast<uint32_t>(answer.rows_size())) continue;
      v1::RankRow& row = *answer.mutable_rows(static_cast<int>(index));
      row.set_call(communicator.Describe(*view.current));
      if (row.state() == "running") row.set_state("waiting");
    }
  }
  return answer;
}

v1::Picture Reporter::Draw() const {
  v1::Picture picture = history::DrawRanks([this](uint32_t first) { return Rows(first); });
  for (const auto& [rank, pace] : monitor.paces()) history::DrawPace(rank, pace, picture);
  for (const auto& [id, communicator] : monitor.communicators()) {
    if (communicator.failed() || communicator.foreign() || !communicator.any_stalled()) continue;
    const std::string awaited = proto::RankSet::Of(diagnosis::AwaitedIn(communicator)).ToString();
    std::map<diagnosis::Call, std::pair<Ranks, Duration>> calls;
    for (const auto& [rank, view] : communicator.ranks()) {
      if (!view.stalled()) continue;
      auto& [ranks, longest] = calls[*view.current];
      ranks.push_back(rank);
      longest = std::max(longest, view.waited);
    }
    for (const auto& [call, waiters] : calls) {
      v1::Picture::Wait& wait = *picture.add_waits();
      wait.set_ranks(proto::RankSet::Of(waiters.first).ToString());
      wait.set_call(communicator.Describe(call));
      wait.set_awaited(awaited);
      wait.set_seconds(std::chrono::duration<double>(waiters.second).count());
    }
  }
  history::KeepLongestWaits(picture);
  return picture;
}

}  // namespace muster::root
