#include "client/core/verdict_log.h"

#include <algorithm>

#include "client/core/failure.h"
#include "proto/diagnosis/mismatch.h"

namespace muster::client {
namespace {

using Phase = JoinState::Phase;

constexpr size_t kMaxVerdicts = 64;
// Far more subjects than verdicts are remembered. A verdict whose subject was forgotten while it
// went round the ring would be passed on for ever, and thousands of subgroups can fail at once.
constexpr size_t kMaxSubjects = size_t{1} << 16;
constexpr size_t kMaxDeaths = 1024;
// More than one host's, and few enough for a shared file system.
constexpr uint32_t kStoringRanks = 16;

diagnosis::Findings FindingsOf(const v1::Verdict& verdict) {
  return {verdict.report().findings().begin(), verdict.report().findings().end()};
}

}  // namespace

v1::Verdict VerdictLog::Decide(Setback setback) {
  // Before the go, any failure ends the init for all ranks. But a ready rank that sees another rank
  // end cannot know whether the go has been given, so it reports a loss and lets the root decide.
  const bool after_go =
      join_.running() ||
      (join_.phase() == Phase::kReady && proto::HasCause(setback.finding, proto::Cause::kExited));
  if (!after_go) setback.communicator = 0;
  v1::Verdict verdict = context_.NewVerdict(std::move(setback));
  const v1::Finding& finding = verdict.report().findings(0);
  if (after_go && verdict.communicator() == 0) verdict.set_lost(finding.ranks());
  roots_.SendTrouble(v1::Trouble::FINDING, verdict.communicator(), finding);
  Apply(verdict, Source::kSelf);
  return verdict;
}

bool VerdictLog::Remember(const v1::Verdict& verdict, Source source) {
  const auto [subject, is_new] = subjects_.emplace(verdict.communicator(), verdict.lost());
  if (!is_new) {
    for (Entry& entry : latest_) {
      const Subject known(entry.verdict.communicator(), entry.verdict.lost());
      entry.root_has_it |= source != Source::kNeighbour && known == *subject;
    }
    return false;
  }
  subjects_by_age_.push_back(subject);
  if (subjects_by_age_.size() > kMaxSubjects) {
    subjects_.erase(subjects_by_age_.front());
    subjects_by_age_.pop_front();
  }
  if (latest_.size() == kMaxVerdicts) {
    // The loss of a rank matters to any subgroup that is formed later, so it is kept longest.
    const auto oldest = std::ranges::find_if(
        latest_, [](const Entry& entry) { return entry.verdict.communicator() != 0; });
    latest_.erase(oldest == latest_.end() ? latest_.begin() : oldest);
  }
  latest_.push_back({verdict, source != Source::kNeighbour});
  return true;
}

void VerdictLog::Apply(const v1::Verdict& verdict, Source source) {
  if (verdict.report().findings().empty()) return;
  NoteDeaths(verdict);
  if (Remember(verdict, source)) {
    aftermath_end_ = context_.now() + timeouts::kAftermath;
    v1::Frame frame;
    *frame.mutable_verdict() = verdict;
    peers_.TellNeighbours(frame);
  }
  // A neighbour's verdict on a running job can overtake the root's go. The init then ends as the
  // root says, so that it succeeds on all ranks or on none.
  const bool awaits_go = join_.phase() == Phase::kReady && !roots_.root.retired();
  const bool ends_everything = verdict.communicator() == 0 && verdict.lost().empty();
  if (join_.forming() && (ends_everything || !awaits_go)) {
    const absl::Status failure = FailureOf(verdict, context_.rank());
    join_.Fail(failure);
    roots_.root.Retire();
    LogFailure(failure);
    FailJob(verdict);
  }
  FailCrossed(verdict);
  if (verdict.communicator() == 0) {
    for (auto& [id, communicator] : communicators_) Apply(verdict, communicator);
  } else if (OpenCommunicator* communicator = Find(communicators_, verdict.communicator())) {
    Apply(verdict, *communicator);
  }
}

void VerdictLog::FailCrossed(const v1::Verdict& verdict) {
  std::vector<OpenCommunicator*> crossed;
  for (const uint64_t id : diagnosis::CrossedCommunicators(verdict.report().findings(0))) {
    if (OpenCommunicator* open = Find(communicators_, id)) crossed.push_back(open);
  }
  std::ranges::stable_partition(crossed, [&](OpenCommunicator* communicator) {
    return !communicator->Sample(context_.now()).has_current_call();
  });
  for (OpenCommunicator* communicator : crossed) {
    v1::Verdict own = verdict;
    own.set_communicator(communicator->id());
    Apply(own, *communicator);
  }
}

void VerdictLog::NoteDeaths(const v1::Verdict& verdict) {
  const v1::Finding& finding = verdict.report().findings(0);
  if (verdict.lost().empty() || !context_.table() ||
      !proto::HasCause(finding, proto::Cause::kExited) ||
      finding.confidence() != proto::confidence::kObserved) {
    return;
  }
  std::map<uint32_t, std::string>& dead = context_.hindsight()->dead;
  for (const uint32_t rank : proto::SuspectsOf(finding).ToVector()) {
    if (rank >= context_.size() || dead.size() == kMaxDeaths) break;
    // This rank is not dead, whatever a root that has lost it may say.
    if (rank != context_.rank()) dead.emplace(rank, context_.table()->host(rank).name);
  }
}

void VerdictLog::OnOpened(OpenCommunicator& communicator) {
  for (const auto& [verdict, root_has_it] : latest_) {
    if (verdict.communicator() == 0 || verdict.communicator() == communicator.id())
      Apply(verdict, communicator);
  }
}

void VerdictLog::Apply(const v1::Verdict& verdict, OpenCommunicator& communicator) {
  if (communicator.failed()) return;
  const std::span<const uint32_t> members = communicator.members();
  const proto::RankSet lost = proto::RankSet::Parse(verdict.lost()).value_or(proto::RankSet());
  if (!lost.empty() && std::ranges::none_of(members, [&](uint32_t r) { return lost.contains(r); }))
    return;
  communicator.failure = FailureOf(verdict, context_.rank());
  LogFailure(communicator.failure);
  if (verdict.communicator() == 0 || verdict.communicator() == context_.table()->rendezvous_id) {
    FailJob(verdict);
  } else {
    failures_.FailCommunicator(communicator.id(),
                               proto::RankSet::Of({members.begin(), members.end()}),
                               FindingsOf(verdict), context_.now());
  }
  peers_.Cancel(communicator.id());
  context_.Emit(effect::FailCommunicator{communicator.id(), communicator.failure});
}

void VerdictLog::LogFailure(const absl::Status& failure) {
  // One verdict often fails several communicators.
  if (last_logged_ == failure.message()) return;
  last_logged_ = std::string(failure.message());
  context_.Log(config::LogLevel::kError, last_logged_);
}

void VerdictLog::FailJob(const v1::Verdict& verdict) {
  failures_.FailJob(FindingsOf(verdict), context_.now());
  LeaveReport(verdict.report());
}

void VerdictLog::LeaveLastReport() {
  failures_.End(context_.now());
  LeaveReport(
      context_.NewReport(failures_.job_failed() ? proto::state::kFailed : proto::state::kFinished));
}

void VerdictLog::LeaveReport(v1::Report report) {
  if (std::exchange(report_left_, true)) return;  // The first failure is the cause.
  const diagnosis::Findings findings = failures_.Current(context_.now());
  *report.mutable_findings() = {findings.begin(), findings.end()};
  if (context_.rank() < kStoringRanks && MayOutliveRoot(report))
    context_.Emit(effect::StoreReport{report});
  context_.Emit(effect::LeaveReport{std::move(report)});
}

bool VerdictLog::MayOutliveRoot(const v1::Report& report) const {
  const RootConnection& root = roots_.root;
  if (!join_.running()) return false;
  const bool is_heard = root.joined() && root.HeardWithin(timeouts::kFarewellWait);
  if (report.state() == proto::state::kFinished) return !is_heard && !root.said_farewell();
  // The news of the death of the root's rank can overtake the end of the root's connection.
  return !is_heard || (root.root_rank() && !report.findings().empty() &&
                       proto::SuspectsOf(report.findings(0)).contains(*root.root_rank()));
}

void VerdictLog::RepeatToRoot() {
  for (Entry& entry : latest_) entry.root_has_it = false;
  BriefRoot();
}

void VerdictLog::BriefRoot() {
  for (auto& [verdict, root_has_it] : latest_) {
    if (root_has_it && roots_.joined()) continue;
    root_has_it = roots_.SendTrouble(v1::Trouble::FINDING, verdict.communicator(),
                                     verdict.report().findings(0));
  }
}

}  // namespace muster::client
