// The half of Job that gathers evidence and answers questions.

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "daemon/root/core/job.h"
#include "proto/net/ip.h"
#include "proto/report/finding.h"
#include "proto/report/text.h"

namespace muster::root {
namespace {

using namespace std::chrono_literals;
using diagnosis::Member;
using diagnosis::Ranks;
using proto::Cause;

// The rank that asks gives the daemons half a second.
constexpr Duration kInquiryWindow = 650ms;
// A link that carries nothing for this long fails the init.
constexpr Duration kDeadLink = 8s;
constexpr uint32_t kRowsPerPage = 16384;
constexpr uint64_t kMaxExtensionMs = uint64_t{1} << 36;

double Seconds(Instant from, Instant to) {
  return static_cast<double>(Between(from, to).count()) / 1000;
}

v1::Answer Refuse(absl::string_view why) {
  v1::Answer answer;
  answer.set_error(v1::Answer::BAD_REQUEST);
  answer.set_message(std::string(why));
  return answer;
}

diagnosis::Findings FindingsOf(const v1::Report& report) {
  return {report.findings().begin(), report.findings().end()};
}

}  // namespace

void Job::Ask(QueryId id, const v1::Query& query, Instant now) {
  v1::Answer answer;
  switch (query.kind()) {
    case v1::Query::REPORT:
      investigation_.queries.push_back(id);
      if (failed() || phase_ == Phase::kEnded) {
        Conclude(now);
      } else {
        Investigate(now);
      }
      return;
    case v1::Query::RANKS:
      answer = Rows(query.first_rank(), now);
      break;
    case v1::Query::TABLE:
      if (table_.empty()) {
        answer = Refuse("the job has no table, since not all of its ranks have joined");
        break;
      }
      answer.set_table(table_);
      for (const v1::Setting& setting : roster_.members().begin()->second.profile->agreed()) {
        if (setting.name() == "MUSTER_RING_ORDER") answer.set_ring_order(setting.value());
      }
      break;
    case v1::Query::EXTEND:
      if (phase_ >= Phase::kRunning) {
        answer = Refuse("the job is no longer joining");
        break;
      }
      deadline_ += Duration(std::min(query.extend_ms(), kMaxExtensionMs));
      extended_ = true;
      Welcome(std::nullopt, false, now);
      break;
    case v1::Query::ABORT:
      if (phase_ == Phase::kEnded) {
        answer = Refuse("the job has already ended");
        break;
      }
      Fail(
          {proto::MakeFinding(Cause::kAborted, {}, proto::confidence::kObserved,
                              absl::StrCat("aborted on request", query.reason().empty() ? "" : ": ",
                                           proto::Printable(query.reason().substr(0, 1024))),
                              "ask whoever ran `muster abort`")},
          now);
      break;
    default:
      answer = Refuse("a root does not answer that kind of query");
  }
  if (answer.error() == v1::Answer::NONE) *answer.add_reports() = Summary(now);
  effects_.answers.emplace_back(id, std::move(answer));
}

void Job::Investigate(Instant now) {
  if (investigation_.step != Investigation::Step::kIdle) return;
  investigation_.step = Investigation::Step::kProbing;
  investigation_.round = phase_ == Phase::kJoining ? 0 : monitor_.RequestRound(now);
}

void Job::AdvanceInvestigation(Instant now) {
  using Step = Investigation::Step;
  if (investigation_.step == Step::kProbing && monitor_.rounds_done() >= investigation_.round) {
    testimonies_.Clear();
    investigation_.step = Step::kInquiring;
    investigation_.until = Inquire(now) ? now + kInquiryWindow : now;
  }
  if (investigation_.step == Step::kInquiring && investigation_.until <= now) Conclude(now);
}

bool Job::Inquire(Instant now) {
  if (config_.daemon_port == 0 && std::ranges::none_of(roster_.members(), [](const auto& entry) {
        return entry.second.profile->daemon_port() != 0;
      })) {
    return false;
  }
  Ranks suspects = Missing();
  std::ranges::copy(Silent(now), std::back_inserter(suspects));
  if (suspects.empty() && !investigation_.timeouts.empty()) suspects = monitor_.unanswered();
  const auto asker = std::ranges::find_if(roster_.members(), [&](const auto& entry) {
    return entry.second.presence == Member::Presence::kHere &&
           !std::ranges::binary_search(suspects, entry.first) &&
           !attendance_.Silent(entry.first, now);
  });
  if (suspects.empty() || asker == roster_.members().end()) return false;
  v1::Frame frame;
  *frame.mutable_inquiry() = diagnosis::PlanInquiry(roster_, suspects, config_.daemon_port);
  if (frame.inquiry().targets().empty()) return false;
  frame.mutable_inquiry()->set_id(++investigation_.inquiry);
  frame.mutable_inquiry()->set_age_ms(Between(started_, now).count());
  attendance_.Send(asker->first, proto::Encode(frame), effects_);
  return true;
}

void Job::Conclude(Instant now) {
  const Investigation done = std::exchange(investigation_, {.inquiry = investigation_.inquiry});
  // Checkups thin out as the wait grows; links get closer attention.
  next_checkup_ =
      now +
      (phase_ == Phase::kJoining ? std::clamp<Duration>(Between(started_, now) / 4, 2s, 30s) : 2s);
  const bool over = phase_ == Phase::kEnded;
  // A checkup that heard from no daemon can have found no dead rank.
  if (phase_ == Phase::kJoining && now < deadline_ && done.queries.empty() &&
      testimonies_.testimonies().empty()) {
    return;
  }
  const v1::Report report = over || (failed() && done.timeouts.empty())
                                ? Summary(now)
                                : Diagnose(now, !done.timeouts.empty());
  const v1::Finding first = report.findings().empty() ? v1::Finding() : report.findings(0);
  if (!over && !formed_) {
    if (deadline_ <= now) {
      FailAtDeadline(report, now);
    } else if (proto::HasCause(first, Cause::kExited) ||
               (proto::HasCause(first, Cause::kLinkDown) &&
                diagnosis::ExplainStall(roster_, monitor_.communicators()).longest >= kDeadLink)) {
      Fail({report.findings(0)}, now);
    }
  }
  for (const uint64_t communicator : done.timeouts) {
    // With nothing to add, the root leaves it to the rank to say what it saw.
    if (phase_ != Phase::kRunning || report.findings().empty() || !monitor_.Fail(communicator))
      continue;
    v1::Verdict verdict;
    verdict.set_communicator(communicator);
    verdict.set_timed_out(true);
    Announce(std::move(verdict), FindingsOf(report), now);
  }
  for (const QueryId id : done.queries) {
    v1::Answer answer;
    *answer.add_reports() = failed() ? Summary(now) : report;
    effects_.answers.emplace_back(id, std::move(answer));
  }
}

void Job::FailAtDeadline(const v1::Report& report, Instant now) {
  diagnosis::Findings findings = FindingsOf(report);
  if (findings.empty()) {
    Ranks unready;
    for (const auto& [rank, member] : roster_.members()) {
      if (!ready_.contains(rank)) unready.push_back(rank);
    }
    findings.push_back(roster_.Blame(Cause::kLinkDown, unready, proto::confidence::kUnknown,
                                     "they did not finish connecting to their ring neighbours",
                                     "run `muster preflight` on these hosts"));
  }
  if (phase_ == Phase::kJoining) {
    const proto::RankSet joined = roster_.Joined();
    Log(config::LogLevel::kError,
        absl::StrCat("never_connected (EI0015): topo exchange server get socket timeout after ",
                     proto::FormatDuration(Between(started_, now)),
                     "; connected ranks: ", joined.ToString(),
                     "; missing ranks: ", joined.Complement(roster_.world_size()).ToString()));
  }
  not_checked_.assign(report.not_checked().begin(), report.not_checked().end());
  Fail(std::move(findings), now, /*timed_out=*/true);
}

bool Job::Waiting() const {
  if (phase_ != Phase::kRunning) return phase_ != Phase::kEnded;
  return std::ranges::any_of(monitor_.communicators(), [](const auto& entry) {
    const diagnosis::CommunicatorView& communicator = entry.second;
    return !communicator.failed && !communicator.foreign &&
           std::ranges::any_of(communicator.seats, [](const auto& seat) {
             return seat.second.state &&
                    Duration(seat.second.state->stalled_ms()) >= diagnosis::kStalled;
           });
  });
}

Ranks Job::Missing() const {
  if (formed_) return {};
  return roster_.Joined().Complement(roster_.world_size()).ToVector();
}

Ranks Job::Silent(Instant now) const {
  Ranks silent;
  for (const auto& [rank, member] : roster_.members()) {
    if (member.presence == Member::Presence::kHere && attendance_.Silent(rank, now)) {
      silent.push_back(rank);
    }
  }
  return silent;
}

v1::Report Job::Summary(Instant now) const {
  v1::Report report;
  report.set_job(proto::Printable(config_.identity.job()));
  report.set_step(proto::Printable(config_.identity.step()));
  report.set_attempt(config_.identity.attempt());
  report.set_init(proto::Printable(config_.identity.init()));
  report.set_root(config_.root);
  report.set_state(failed()                  ? proto::state::kFailed
                   : phase_ == Phase::kEnded ? proto::state::kFinished
                   : formed_                 ? proto::state::kRunning
                                             : proto::state::kJoining);
  report.set_world_size(roster_.world_size());
  report.set_joined(roster_.members().size());
  report.set_elapsed_seconds(Seconds(started_, std::min(now, ended_)));
  if (deadline_ != kNever) report.set_timeout_seconds(Seconds(started_, deadline_));
  report.set_arrival_skew_seconds(Seconds(started_, last_arrival_));
  report.set_last_arrival(absl::StrCat(last_arrived_));
  if (!failed()) return report;
  report.mutable_findings()->Add(findings_.begin(), findings_.end());
  report.mutable_not_checked()->Add(not_checked_.begin(), not_checked_.end());
  AddWaiting(roster_.Joined().ToVector(), report);
  return report;
}

v1::Report Job::Diagnose(Instant now, bool call_timed_out) const {
  v1::Report report = Summary(now);
  report.clear_findings();
  report.clear_not_checked();
  diagnosis::Explanation explanation =
      diagnosis::ExplainAbsence(roster_, Missing(), Silent(now), testimonies_);
  diagnosis::Findings& findings = explanation.findings;
  if (roster_.conflicted()) findings = diagnosis::FindConflicts(roster_);

  const diagnosis::Stall stall = diagnosis::ExplainStall(roster_, monitor_.communicators());
  const bool stuck = stall.longest >= diagnosis::kStuck;
  if (stuck && formed_ && !failed()) report.set_state(proto::state::kStuck);
  // A timeout may be shorter than the time after which a job counts as stuck.
  if (stuck || call_timed_out) {
    if (stall.link_down) findings.push_back(*stall.link_down);
    if (stall.stragglers && formed_) findings.push_back(*stall.stragglers);
  }
  // It may also be shorter than the time that missed heartbeats take to tell.
  if (call_timed_out && findings.empty()) {
    findings = diagnosis::ExplainAbsence(roster_, {}, monitor_.unanswered(), testimonies_).findings;
  }
  if (stuck && findings.empty()) {
    explanation.not_checked.emplace_back("why the ranks wait: their records name no source");
  }
  report.mutable_findings()->Add(findings.begin(), findings.end());
  report.mutable_not_checked()->Add(explanation.not_checked.begin(), explanation.not_checked.end());
  AddWaiting(formed_ ? stall.waiting : roster_.Joined().ToVector(), report);
  return report;
}

void Job::AddWaiting(const Ranks& candidates, v1::Report& report) const {
  Ranks waiting = proto::RankSet::Of(candidates).ToVector();
  for (const v1::Finding& finding : report.findings()) {
    const auto suspects = proto::RankSet::Parse(finding.ranks());
    if (suspects.ok()) std::erase_if(waiting, [&](uint32_t r) { return suspects->contains(r); });
  }
  report.set_waiting(proto::RankSet::Of(waiting).ToString());
  report.clear_waiting_hosts();
  for (std::string& host : roster_.HostsOf(waiting)) report.add_waiting_hosts(std::move(host));
}

v1::Answer Job::Rows(uint32_t first_rank, Instant now) const {
  v1::Answer answer;
  const uint32_t size = roster_.world_size();
  for (uint32_t rank = first_rank; rank < size && rank - first_rank < kRowsPerPage; ++rank) {
    v1::RankRow& row = *answer.add_rows();
    row.set_rank(rank);
    row.set_host(roster_.HostOf(rank));
    const Member* member = roster_.Find(rank);
    if (member == nullptr) {
      row.set_state("missing");
      continue;
    }
    row.set_address(net::IpText(member->address));
    row.set_port(member->port);
    row.set_pid(member->pid);
    row.set_arrival_seconds(Seconds(started_, member->arrived));
    row.set_state(member->presence == Member::Presence::kExited              ? "exited"
                  : member->presence == Member::Presence::kLeft              ? "left"
                  : phase_ != Phase::kEnded && attendance_.Silent(rank, now) ? "silent"
                  : formed_                                                  ? "running"
                  : ready_.contains(rank)                                    ? "ready"
                                                                             : "joined");
  }
  for (const auto& [id, communicator] : monitor_.communicators()) {
    if (communicator.failed) continue;
    for (const auto& [rank, seat] : communicator.seats) {
      const uint32_t index = rank - first_rank;
      if (!seat.stalled() || index >= static_cast<uint32_t>(answer.rows_size())) continue;
      v1::RankRow& row = *answer.mutable_rows(static_cast<int>(index));
      row.set_call(proto::Printable(seat.state->current()));
      if (row.state() == "running") row.set_state("waiting");
    }
  }
  return answer;
}

}  // namespace muster::root
