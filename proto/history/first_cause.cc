#include "proto/history/first_cause.h"

#include <algorithm>
#include <limits>
#include <optional>
#include <vector>

#include "absl/strings/str_cat.h"
#include "proto/history/endings.h"
#include "proto/report/finding.h"
#include "proto/report/text.h"

namespace muster::history {
namespace {

using proto::Cause;
using proto::HasCause;
using Findings = std::vector<v1::Finding>;

// Endings that lie this close together cannot be put in order.
constexpr double kSameMomentSeconds = 0.025;
// A scheduler's signal reaches all ranks of a job within this time.
constexpr double kCancelSeconds = 1;
constexpr size_t kMaxReasonBytes = 1024;
constexpr double kNoTime = std::numeric_limits<double>::infinity();

bool Same(const v1::Finding& a, const v1::Finding& b) {
  return a.cause() == b.cause() && a.ranks() == b.ranks();
}

bool IsExit(const v1::Finding& finding) { return HasCause(finding, Cause::kExited); }

// What the endings say of a cancel.
struct Cancel {
  explicit Cancel(const v1::Report& report)
      // An observer dates endings only to its tick, and has itself put them in order.
      : slack(report.source() == proto::source::kObserver ? -kSameMomentSeconds
                                                          : kSameMomentSeconds) {
    const Endings& endings = report.endings();
    for (const v1::Ending& ending : endings) {
      if (!IsCancel(ending)) continue;
      if (ranks.empty()) first = &ending;
      ranks.push_back(ending.rank());
    }
    if (first != nullptr) {
      time = first->unix_seconds();
      // One rank that is signalled in a healthy job has been singled out, and is the first cause;
      // but only if somebody has seen that the others were not.
      const bool unopposed =
          endings.size() == 1 && (report.source() == proto::source::kWitness ||
                                  std::ranges::none_of(report.findings(), IsExit));
      of_job = unopposed || ranks.size() > 1 || report.world_size() == 1 ||
               !report.stall().empty() || (first != &endings[0] && IsKnown(endings[0]));
    } else if (endings.size() >= std::clamp<int64_t>(report.world_size(), 2, kMaxEndings) &&
               std::ranges::none_of(endings, IsKnown)) {
      // After one rank's death the others follow later, and most of them say goodbye.
      const double start = endings[0].unix_seconds();
      of_job = endings[1].unix_seconds() - start < kSameMomentSeconds &&
               endings.rbegin()->unix_seconds() - start < kCancelSeconds;
      if (of_job) time = start;
    }
  }

  // Whether the rank ended because of the cancel. `otherwise` is the time for a rank without
  // ending.
  bool Explains(const v1::Ending* ending, double otherwise) const {
    if (!of_job) return false;
    if (ending == nullptr) return otherwise >= time;
    if (first == nullptr || IsCancel(*ending)) return true;
    return ending->unix_seconds() > time - (IsKnown(*ending) ? 0 : slack);
  }

  const double slack;                 // For an ending of which only the time is known.
  const v1::Ending* first = nullptr;  // Null if nobody saw a signal.
  std::vector<uint32_t> ranks;
  double time = kNoTime;
  bool of_job = false;
};

// The first rank that failed by itself, with those that failed alike in the same moment.
std::optional<v1::Finding> ExplainFirstExit(const Endings& endings, const Cancel& cancel) {
  std::vector<const v1::Ending*> own;
  for (const v1::Ending& ending : endings) {
    if (IsKnown(ending) && !cancel.Explains(&ending, 0)) own.push_back(&ending);
  }
  if (own.empty()) return std::nullopt;
  const v1::Ending& first =
      **std::ranges::min_element(own, {}, [](const v1::Ending* each) { return IsReaction(*each); });
  std::erase_if(own, [&](const v1::Ending* each) {
    return each->how() != first.how() || each->exception() != first.exception() ||
           each->unix_seconds() - first.unix_seconds() > kSameMomentSeconds;
  });
  std::vector<uint32_t> ranks;
  std::vector<std::string> hosts;
  for (const v1::Ending* ending : own) {
    ranks.push_back(ending->rank());
    if (!ending->host().empty() && std::ranges::count(hosts, ending->host()) == 0) {
      hosts.push_back(ending->host());
    }
  }
  v1::Finding finding = proto::MakeFinding(
      Cause::kExited, proto::RankSet::Of(ranks),
      IsReaction(first) ? proto::confidence::kUnknown : proto::confidence::kObserved,
      absl::StrCat("pid ", first.pid(), " ", first.how().empty() ? "has ended" : first.how()),
      IsReaction(first) ? "look for a rank that failed before it, on another host" : "");
  finding.mutable_hosts()->Add(hosts.begin(), hosts.end());
  Quote(first, finding);
  return finding;
}

// Takes the ranks that were cancelled out of an `exited` finding. False if the endings say all that
// the finding does.
bool Revise(const v1::Report& report, const Cancel& cancel, v1::Finding& finding) {
  const Endings& endings = report.endings();
  std::vector<uint32_t> suspects = proto::SuspectsOf(finding).ToVector();
  const size_t cancelled = std::erase_if(suspects, [&](uint32_t rank) {
    const v1::Ending* ending = FindEnding(endings, rank);
    return cancel.Explains(ending, proto::EndOf(report)) ||
           (finding.consequence() && ending != nullptr && IsCancel(*ending));
  });
  const bool all_known = std::ranges::all_of(suspects, [&](uint32_t rank) {
    const v1::Ending* ending = FindEnding(endings, rank);
    return ending != nullptr && IsKnown(*ending);
  });
  // A witness lists the ranks that have ended, without deciding which came first.
  if (all_known && (cancelled > 0 || report.source() == proto::source::kWitness)) return false;
  if (cancelled > 0) finding.set_ranks(proto::RankSet::Of(suspects).ToString());
  const auto first = std::ranges::find_first_of(endings, suspects, {}, &v1::Ending::rank);
  if (first != endings.end()) Quote(*first, finding);
  return true;
}

v1::Finding ExplainCancel(const v1::Report& report, const Cancel& cancel, const Findings& causes) {
  std::string detail = cancel.first != nullptr
                           ? "ended by " + CancelSignalOf(*cancel.first)
                           : std::string("all ranks ended at once, without a goodbye");
  const bool was_joining = report.joined() < report.world_size() && !report.stall().empty();
  const double waited = was_joining ? report.elapsed_seconds() : report.stuck_seconds();
  if (!causes.empty() && !HasCause(causes[0], Cause::kExited) && waited > 0) {
    absl::StrAppend(&detail, " after waiting ", proto::FormatSeconds(waited));
    const proto::RankSet awaited = proto::SuspectsOf(causes[0]);
    if (!awaited.empty()) absl::StrAppend(&detail, " for ", awaited.Phrase());
  }
  // As a first finding, a cancel has no suspects.
  v1::Finding finding = proto::MakeFinding(
      Cause::kCancelled, causes.empty() ? proto::RankSet() : proto::RankSet::Of(cancel.ranks),
      cancel.first != nullptr ? proto::confidence::kObserved : proto::confidence::kLikely, detail);
  if (!causes.empty()) finding.clear_next();
  if (cancel.first != nullptr && !cancel.first->cancelled_by().empty()) {
    proto::AddEvidence(finding, "by", cancel.first->cancelled_by());
  }
  return finding;
}

// The findings without the stall that an earlier call has put in front.
Findings WithoutStall(const v1::Report& report) {
  Findings findings(report.findings().begin(), report.findings().end());
  const int stalled = report.stall_size();
  if (stalled > 0 && std::ssize(findings) > stalled &&
      std::equal(report.stall().begin(), report.stall().end(), findings.begin(), Same)) {
    findings.erase(findings.begin(), findings.begin() + stalled);
    findings[0].set_consequence(false);
  }
  return findings;
}

// A lost run went on from its last report until its first ending.
void ExtendToFirstEnding(v1::Report& report) {
  const double later = report.endings(0).unix_seconds() - proto::EndOf(report);
  if (later <= 0) return;
  report.set_elapsed_seconds(report.elapsed_seconds() + later);
  if (report.stuck_seconds() > 0) report.set_stuck_seconds(report.stuck_seconds() + later);
}

}  // namespace

void PutFirstCauseFirst(v1::Report& report) {
  if (report.endings().empty() && report.stall().empty()) return;
  AddEndingsToTimeline(report);
  const bool finished = report.state() == proto::state::kFinished;
  if (!proto::HasEnded(report) || (finished && std::ranges::none_of(report.endings(), IsKnown))) {
    return;
  }
  report.set_state(proto::state::kFailed);
  if (IsLost(report) && !report.endings().empty()) ExtendToFirstEnding(report);

  const Cancel cancel(report);
  Findings causes;
  Findings consequences;
  std::optional<v1::Finding> earlier_cancel;
  for (v1::Finding& finding : WithoutStall(report)) {
    if (HasCause(finding, Cause::kCancelled)) {
      earlier_cancel = std::move(finding);
    } else if (!HasCause(finding, Cause::kExited) || Revise(report, cancel, finding)) {
      (finding.consequence() ? consequences : causes).push_back(std::move(finding));
    } else if (!finding.consequence()) {
      report.clear_waiting();
      report.clear_waiting_hosts();
    }
  }
  if (causes.empty() || finished) {
    if (auto exit = ExplainFirstExit(report.endings(), cancel))
      causes.insert(causes.begin(), *exit);
  }
  const bool aborted = !causes.empty() && HasCause(causes[0], Cause::kAborted) &&
                       causes[0].ranks().empty() && report.stuck_seconds() > 0;
  if ((causes.empty() || aborted) && !report.stall().empty()) {
    consequences.insert(consequences.begin(), causes.begin(), causes.end());
    causes.assign(report.stall().begin(), report.stall().end());
  }
  const bool after_cause = cancel.first != nullptr && !causes.empty() &&
                           !proto::SuspectsOf(causes[0]).contains(cancel.first->rank());
  if (cancel.of_job || after_cause) {
    consequences.insert(aborted ? consequences.end() : consequences.begin(),
                        ExplainCancel(report, cancel, causes));
  } else if (earlier_cancel && (causes.empty() || !HasCause(causes[0], Cause::kExited))) {
    consequences.insert(consequences.begin(), *earlier_cancel);
  }
  report.mutable_findings()->Clear();
  report.mutable_findings()->Add(causes.begin(), causes.end());
  for (const v1::Finding& finding : consequences) {
    const bool follows = !report.findings().empty();
    (*report.add_findings() = finding).set_consequence(follows);
  }
}

void MarkLost(v1::Report& report) {
  if (proto::HasEnded(report)) return;
  if (report.state() != proto::state::kRunning) *report.mutable_stall() = report.findings();
  report.clear_findings();
  report.set_state(proto::state::kFailed);
  *report.add_findings() = proto::MakeFinding(
      Cause::kCancelled, {}, proto::confidence::kUnknown,
      absl::StrCat("the job's ", report.source(), " went without a word",
                   report.stuck_seconds() > 0
                       ? " after waiting at least " + proto::FormatSeconds(report.stuck_seconds())
                       : "",
                   ": the job was cancelled, or that process or its host died"),
      "ask the scheduler or the launcher; a `muster run` around each rank sees the signal");
  PutFirstCauseFirst(report);
}

bool IsLost(const v1::Report& report) {
  return std::ranges::any_of(report.findings(), [](const v1::Finding& finding) {
    return HasCause(finding, Cause::kCancelled) &&
           finding.confidence() == proto::confidence::kUnknown;
  });
}

v1::Finding ExplainAbort(const v1::Query& query) {
  v1::Finding finding =
      proto::MakeFinding(Cause::kAborted, {}, proto::confidence::kObserved,
                         absl::StrCat("aborted on request", query.reason().empty() ? "" : ": ",
                                      query.reason().substr(0, kMaxReasonBytes)),
                         "ask whoever ran `muster abort`");
  if (!query.requester().empty()) {
    proto::AddEvidence(finding, "by", proto::Clip(query.requester(), kMaxReasonBytes));
  }
  return finding;
}

bool MayFollowFromAStall(const v1::Finding& failure) {
  return HasCause(failure, Cause::kExited) || HasCause(failure, Cause::kAborted) ||
         HasCause(failure, Cause::kCancelled);
}

}  // namespace muster::history
