#include "daemon/observer/core/observation.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "config/hosts.h"
#include "daemon/observer/core/endings.h"
#include "daemon/observer/core/stacks.h"
#include "daemon/observer/core/times.h"
#include "proto/diagnosis/partition.h"
#include "proto/history/accounts.h"
#include "proto/history/first_cause.h"
#include "proto/report/render.h"
#include "proto/report/text.h"

namespace muster::observer {
namespace {

using proto::Cause;

constexpr size_t kMaxSuspectsStacks = 16;

bool IsStraggler(const v1::Finding& finding) { return proto::HasCause(finding, Cause::kStraggler); }

}  // namespace

Observation::Observation(const Standing& standing, uint32_t run, Instant now, Effects& effects)
    : standing_(standing),
      run_(run),
      started_(now),
      effects_(effects),
      scene_(standing.arrival.job().world_size()),
      observers_(standing.arrival.job().world_size(), effects),
      next_inspection_(now + InspectionPeriod(0)) {
  const auto hosts = config::ParseHosts(standing.arrival.expected_hosts(),
                                        static_cast<int>(scene_.ranks().size()));
  if (hosts.ok()) scene_.roster().Expect(*hosts);
}

void Observation::Admit(ObserverId observer, const v1::ObserverFrame::Join::Process& process,
                        Instant now) {
  observers_.Seat(observer, process.rank(), now);
  if (scene_.roster().Find(process.rank()) != nullptr) return;
  v1::Hello hello;
  hello.set_rank(process.rank());
  hello.set_world_size(scene_.ranks().size());
  hello.set_incarnation(process.incarnation());
  hello.set_host(process.host());
  hello.set_pid(process.pid());
  scene_.roster().Add(hello, now);
  chronicle_.OnArrival(process.rank(), process.host(), standing_.arrival.process(), now);
  scene_.ranks()[process.rank()].sight = RankView::Sight::kUnknown;
}

void Observation::OnFrame(ObserverId observer, v1::ObserverFrame frame, Instant now) {
  observers_.Hear(observer, now);
  const size_t size = scene_.ranks().size();
  if (frame.has_reply()) {
    // A rank has ended. In a large job many follow, and they share an inspection.
    if (frame.reply().id() == 0) {
      next_inspection_ = std::min(next_inspection_, now + InspectionPeriod(size) / 100);
    }
    inspection_.OnReply(observer, std::move(*frame.mutable_reply()), now);
  } else if (BoundedDuration(frame.longest_wait_ms()) >= kStalled && standing_.presides()) {
    next_inspection_ = std::min(next_inspection_, began_ + InspectionPeriod(size) / 2);
  }
}

void Observation::OnTakeover(const v1::LostRoot& lost, Instant now) {
  chronicle_.OnTakeover(lost, "the observer on " + standing_.arrival.host(), now);
}

bool Observation::IsAlive(uint32_t rank, Instant now) const {
  const std::optional<Duration> silence = observers_.Silence(rank, now);
  return !scene_.ranks()[rank].gone() && silence && *silence < timeouts::kAbandonment;
}

bool Observation::formed() const {
  return std::ranges::any_of(scene_.ranks(), [](const auto& r) { return r.snapshot.formed(); });
}

bool Observation::Wants(v1::Query::Kind kind) const {
  return std::ranges::any_of(queries_, [&](const auto& q) { return q.second.kind() == kind; });
}

bool Observation::TimedOut() const {
  const Duration timeout = BoundedDuration(standing_.arrival.hang_timeout_ms());
  return timeout > Duration() && standing_.presides() && !aborted_ && formed() &&
         (diagnosis_.stuck || diagnosis_.hopeless) && diagnosis_.longest_wait >= timeout;
}

void Observation::Advance(Instant now) {
  while (true) {
    if (step_ == Step::kIdle) {
      // An observer becomes the root when rank 0 arrives, which may be long after the other ranks.
      if (next_inspection_ == kNever && standing_.presides() && !ended()) {
        next_inspection_ = now;
      }
      if (next_queries_.empty() && now < next_inspection_) return;
      queries_ = std::exchange(next_queries_, {});
      if (ended()) return Answer(now);
      began_ = now;
      next_inspection_ = kNever;
      step_ = Step::kInspecting;
      inspection_.Begin(now);
    }
    if (!inspection_.Advance(now)) return;
    if (step_ == Step::kInspecting) {
      Judge(now);
      if (const Ranks ranks = WhoseStacks(); !ranks.empty()) {
        step_ = Step::kTakingStacks;
        inspection_.BeginStacks(ranks, now);
        continue;
      }
    }
    step_ = Step::kIdle;
    Conclude(now);
  }
}

void Observation::Judge(Instant now) {
  Diagnosis fresh = Diagnose(scene_, inspection_.audit(), diagnosis_,
                             /*missing_are_absent=*/standing_.sees_all() && !formed(), began_);
  DoubtSilence(fresh.findings);
  if (!settled_ && (fresh.hopeless || HasFailedRank(scene_))) {
    settles_at_ = std::min(settles_at_, now + kAftershock);
    failure_ = ExplainFailure(scene_, inspection_.audit(), diagnosis_);
    settled_ = began_ >= settles_at_;
    // ExplainFailure needs to know how things stood before, until it has run for the last time.
    if (!settled_) return;
  }
  diagnosis_ = std::move(fresh);
}

void Observation::DoubtSilence(Findings& findings) const {
  const auto silence = std::ranges::find_if(findings, [](const v1::Finding& finding) {
    return proto::HasCause(finding, Cause::kSilent);
  });
  if (silence == findings.end()) return;
  const Ranks seen = scene_.RanksWhere([](const RankView& rank) { return rank.seen(); });
  // Hosts that are lost together become silent one by one, since each was last heard at its own
  // time. So a host that has only missed the poll counts too.
  Ranks unheard = scene_.RanksWhere([](const RankView& rank) { return !rank.seen(); });
  std::erase_if(unheard, [&](uint32_t rank) {
    return observers_.Answered(rank) || !observers_.Silence(rank, began_).has_value();
  });
  const bool may_be_cut_off =
      standing_.deputy_at.empty()
          ? !diagnosis::BeyondAPartition(scene_.roster(), seen, unheard).empty()
          : 2 * seen.size() <= scene_.ranks().size();
  if (may_be_cut_off) silence->set_confidence(proto::confidence::kUnknown);
}

// Taking a stack interrupts a thread of the rank, so a short wait in a healthy job takes none.
Ranks Observation::WhoseStacks() {
  const auto straggler = std::ranges::find_if(diagnosis_.findings, IsStraggler);
  const std::string suspects = straggler == diagnosis_.findings.end() ? "" : straggler->ranks();
  const bool asked = Wants(v1::Query::REPORT) || Wants(v1::Query::ABORT) || TimedOut();
  const bool overdue = diagnosis_.longest_wait >= kUnaskedStacks && suspects != stacks_of_;
  Ranks ranks;
  const bool pictured =
      std::ranges::any_of(queries_, [](const auto& q) { return q.second.with_picture(); });
  if (Wants(v1::Query::STACKS) || (pictured && diagnosis_.stuck && failure_.empty())) {
    ranks =
        scene_.RanksWhere([](const RankView& r) { return r.seen() && !r.gone() && !r.stopped(); });
  } else if (!suspects.empty() && (asked || overdue) && failure_.empty()) {
    ranks = proto::SuspectsOf(*straggler).ToVector();
    ranks.resize(std::min(ranks.size(), kMaxSuspectsStacks));
  }
  took_stacks_ = !ranks.empty();
  if (!ranks.empty() || suspects != stacks_of_) stacks_of_ = ranks.empty() ? "" : suspects;
  return ranks;
}

void Observation::Conclude(Instant now) {
  for (v1::Finding& finding : diagnosis_.findings) {
    if (IsStraggler(finding) && finding.ranks() == stacks_of_ && failure_.empty()) {
      QuoteStacks(inspection_.stacks(), finding);
    }
  }
  for (const auto& [id, query] : queries_) {
    if (query.kind() != v1::Query::ABORT || aborted_) continue;
    Record(now);
    Abort(history::ExplainAbort(query));
  }
  if (TimedOut()) {
    Record(now);
    Abort(proto::MakeFinding(
        Cause::kAborted, {}, proto::confidence::kObserved,
        absl::StrCat("the job was ended, since a call had waited for ",
                     proto::FormatDuration(diagnosis_.longest_wait), " and MUSTER_HANG_TIMEOUT is ",
                     proto::FormatDuration(BoundedDuration(standing_.arrival.hang_timeout_ms()))),
        "if the job was only slow, raise MUSTER_HANG_TIMEOUT"));
  }
  ConsiderEnding(now);
  Record(now);
  Announce(now);
  Answer(now);
  if (!ended()) {
    const bool watches = standing_.presides();
    next_inspection_ = std::min({next_inspection_, ends_at_, settled_ ? kNever : settles_at_,
                                 watches ? now + InspectionPeriod(scene_.ranks().size()) : kNever});
  }
}

void Observation::ConsiderEnding(Instant now) {
  const auto& members = scene_.roster().members();
  if (std::ranges::any_of(members,
                          [&](const auto& member) { return IsAlive(member.first, now); })) {
    ends_at_ = kNever;
    return;
  }
  // In a short job the first ranks may have gone before the root has heard of the last.
  ends_at_ = std::min(ends_at_, members.size() == scene_.ranks().size() ? now : now + kLinger);
  // A rank that has gone during the inspection has asked for another, which will see its last
  // calls.
  if (ends_at_ <= now && next_inspection_ == kNever) End(now);
}

void Observation::End(Instant now) {
  ended_ = now;
  CloseVotes(inspection_.audit(), diagnosis_);
}

void Observation::Abort(v1::Finding aborted) {
  CloseVotes(inspection_.audit(), diagnosis_);
  if (failure_.empty()) failure_ = diagnosis_.findings;
  aborted.set_consequence(!failure_.empty());
  failure_.push_back(std::move(aborted));
  aborted_ = settled_ = true;
  announced_.clear();
}

void Observation::Abandon(Instant now) {
  if (ended()) return;
  End(now);
  Record(now);
  Announce(now);
  std::ranges::move(next_queries_, std::back_inserter(queries_));
  Answer(now);
}

// Brings the chronicle up to date, and publishes the report if that has news.
void Observation::Record(Instant now) {
  if (formed()) chronicle_.OnFormed(scene_.ranks().size(), now);
  if (ended()) chronicle_.OnEnd(now);
  if (!failure_.empty()) {
    for (const uint32_t rank : scene_.RanksWhere(MayHaveFailed)) {
      chronicle_.OnEnding(EndingOf(scene_, rank), scene_.ranks()[rank].ended_at);
    }
    if (!trouble_) trouble_ = Picture();
    if (!settled_ && !ended()) return;
  }
  if (!sees_calls() && !aborted_) return;
  const auto news = chronicle_.Review(Present(now), diagnosis_.longest_wait, now);
  if (!news.publish && !ended()) return;
  if (failure_.empty()) trouble_ = diagnosis_.stuck ? std::optional(Picture()) : std::nullopt;
  v1::Bulletin& bulletin = effects_.bulletins.emplace_back();
  *bulletin.mutable_report() = Summary(now);
  *bulletin.mutable_picture() = trouble_ ? *trouble_ : Picture();
  v1::ObserverFrame frame;
  *frame.mutable_bulletin() = history::Abridge(bulletin.report());
  observers_.SendToAll(frame);
  if (news.warn) Notify(history::StallWarning(bulletin.report()) + "\n", now);
}

v1::Picture Observation::Picture() const {
  return Draw(
      scene_, started_,
      stacks_of_.empty() && !took_stacks_ ? std::vector<v1::Stack>() : inspection_.stacks());
}

// Prints on the standard error of one rank.
void Observation::Notify(std::string text, Instant now) {
  v1::ObserverFrame frame;
  frame.set_notice(std::move(text));
  const auto& members = scene_.roster().members();
  const auto alive =
      std::ranges::find_if(members, [&](const auto& m) { return IsAlive(m.first, now); });
  observers_.SendTo((alive == members.end() ? members.begin() : alive)->first, frame);
}

// Prints a failure or a mismatch when it is first seen, and carries out an abort.
void Observation::Announce(Instant now) {
  const bool mismatch = failure_.empty() && !inspection_.audit().mismatches().empty() &&
                        !diagnosis_.findings.empty() &&
                        proto::HasCause(diagnosis_.findings[0], Cause::kCollectiveMismatch) &&
                        (ended() || inspection_.audit().mismatches().begin()->second.settled);
  const bool failed = !failure_.empty() && (settled_ || ended());
  if ((!mismatch && !failed) || !(sees_calls() || aborted_)) return;
  const std::string news =
      absl::StrCat(failed, (failed ? failure_ : diagnosis_.findings)[0].cause());
  if (std::exchange(announced_, news) == news) return;
  Notify(proto::RenderText(Summary(now)), now);
  if (!aborted_) return;
  v1::ObserverFrame frame;
  frame.set_kill(true);
  observers_.SendToAll(frame);
}

v1::Report Observation::Summary(Instant now) const {
  v1::Report report = Present(now);
  for (std::string& host : scene_.roster().HostsOf(scene_.roster().Joined().ToVector())) {
    report.add_hosts(std::move(host));
  }
  chronicle_.Complete(report, now);
  return report;
}

v1::Report Observation::Present(Instant now) const {
  namespace state = proto::state;
  v1::Report report = NameReport(standing_);
  report.set_attempt(report.attempt() + run_);
  report.set_joined(scene_.roster().members().size());
  report.set_elapsed_seconds(
      std::chrono::duration<double>(std::min(now, ended_) - started_).count());
  const bool all_here = report.joined() == report.world_size();
  report.set_state(!failure_.empty()        ? state::kFailed
                   : ended()                ? state::kFinished
                   : !formed() && !all_here ? state::kJoining
                   : diagnosis_.stuck       ? state::kStuck
                                            : state::kRunning);
  const Findings& findings = failure_.empty() ? diagnosis_.findings : failure_;
  report.mutable_findings()->Add(findings.begin(), findings.end());
  scene_.roster().ListWaiting(proto::RankSet::Of(diagnosis_.waiting), report);
  report.mutable_not_checked()->Add(diagnosis_.not_checked.begin(), diagnosis_.not_checked.end());
  if (diagnosis_.awaits_votes && failure_.empty()) {
    report.add_not_checked(
        "whose call is wrong: two differ, and other ranks have yet to make theirs");
  }
  if (!sees_calls()) report.add_not_checked("calls: no library has reported a group");
  NoteMissingRoot(standing_, report);
  return report;
}

void Observation::Answer(Instant now) {
  if (queries_.empty()) return;
  const v1::Report report = Summary(now);
  for (const auto& [id, query] : std::exchange(queries_, {})) {
    v1::Answer& answer = effects_.answers.emplace_back(id, v1::Answer()).second;
    *answer.add_reports() = report;
    if (query.with_picture()) {
      *answer.mutable_picture() = !failure_.empty() && trouble_ ? *trouble_ : Picture();
    }
    if (query.kind() == v1::Query::RANKS) AddRows(scene_, started_, query.first_rank(), answer);
    if (query.kind() == v1::Query::STACKS) {
      AddStacks(scene_, ended() ? std::vector<v1::Stack>() : inspection_.stacks(), answer);
    }
  }
}

}  // namespace muster::observer
