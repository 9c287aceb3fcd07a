#include "proto/history/chronicle.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "proto/history/first_cause.h"
#include "proto/report/finding.h"
#include "proto/report/render.h"
#include "proto/report/text.h"
#include "proto/wire/timeouts.h"

namespace muster::history {
namespace {

using proto::Cause;

// A full timeline keeps its first kKeptEvents, and its latest.
constexpr size_t kMaxEvents = 64;
constexpr size_t kKeptEvents = 8;
constexpr size_t kMaxNameBytes = 255;
constexpr size_t kMaxCommandBytes = 2048;

double Seconds(Duration time) { return std::chrono::duration<double>(time).count(); }

std::string Gist(const v1::Report& report) {
  std::string gist = absl::StrCat(report.state(), " ", report.joined());
  for (const v1::Finding& finding : report.findings()) {
    absl::StrAppend(&gist, " ", finding.cause(), " ", finding.ranks());
  }
  return gist;
}

// All ranks are silent or stopped in a job that is suspended, which is nobody's fault.
bool IsSuspended(const v1::Report& report) {
  size_t frozen = 0;
  for (const v1::Finding& finding : report.findings()) {
    if (proto::HasCause(finding, Cause::kSilent) || proto::HasCause(finding, Cause::kStopped)) {
      frozen += proto::SuspectsOf(finding).size();
    }
  }
  return frozen >= report.world_size();
}

v1::Event MakeEvent(const char* kind, absl::string_view text, double time) {
  v1::Event event;
  event.set_unix_seconds(time);
  event.set_kind(kind);
  event.set_text(proto::Printable(text));
  return event;
}

}  // namespace

Chronicle::Chronicle(const Calendar& calendar, const char* source, Instant started)
    : calendar_(calendar) {
  facts_.set_source(source);
  facts_.set_started_unix_seconds(calendar.UnixSeconds(started));
  facts_.set_run(RunName(facts_.started_unix_seconds()));
}

void Chronicle::Note(const char* kind, absl::string_view text, double time) {
  if (timeline_.size() == kMaxEvents) timeline_.erase(timeline_.begin() + kKeptEvents);
  timeline_.push_back(MakeEvent(kind, text, time));
}

void Chronicle::OnArrival(uint32_t rank, const std::string& host, const v1::Program& program,
                          Instant now) {
  SetProgram(program, facts_);
  if (!facts_.lost_root().empty()) return;  // The rank had arrived at the lost root.
  const double time = calendar_.UnixSeconds(now);
  const std::string who = absl::StrCat("rank ", rank, " on ", host);
  if (timeline_.empty()) return Note("arrival", who + " arrived first", time);
  // Complete makes the event, so that it is not made for every rank.
  last_arrival_.set_text(who);
  last_arrival_.set_unix_seconds(time);
}

void Chronicle::OnTakeover(const v1::LostRoot& lost, const std::string& holder, Instant now) {
  facts_.set_lost_root(proto::Clip(lost.address(), kMaxNameBytes));
  if (lost.started_unix_seconds() > 0) {
    facts_.set_started_unix_seconds(lost.started_unix_seconds());
    facts_.set_run(RunName(lost.started_unix_seconds()));
  }
  formed_ = true;
  last_arrival_.Clear();
  timeline_.clear();
  Note("takeover", absl::StrCat(holder, " took over from the root at ", facts_.lost_root()),
       calendar_.UnixSeconds(now));
}

void Chronicle::OnFormed(uint32_t size, Instant now) {
  if (std::exchange(formed_, true)) return;
  if (!failed_) facts_.clear_stall();
  Note("formed", absl::StrCat("formed with ", size, size == 1 ? " rank" : " ranks"),
       calendar_.UnixSeconds(now));
}

void Chronicle::OnEnding(v1::Ending ending, Instant when) {
  ending.set_unix_seconds(calendar_.UnixSeconds(when));
  AddEnding(std::move(ending), *facts_.mutable_endings());
}

void Chronicle::OnEnd(Instant now) {
  if (ended_ != 0) return;
  ended_ = calendar_.UnixSeconds(now);
  Note("end", "the job ended", ended_);
}

Chronicle::News Chronicle::Review(const v1::Report& report, Duration waited, Instant now) {
  const double time = calendar_.UnixSeconds(now);
  if (!failed_) ReviewStall(report, waited, time);
  if (report.state() != proto::state::kJoining && !IsSuspended(report)) NoteFindings(report, time);

  News news;
  news.warn = !failed_ && stuck_since_ != 0 &&
              time - stuck_since_ >= Seconds(timeouts::kLongStall) && !std::exchange(warned_, true);
  const std::string gist = Gist(report);
  news.changed = std::exchange(gist_, gist) != gist;
  const bool well = report.state() == proto::state::kRunning && report.findings().empty();
  news.publish =
      news.changed || news.warn ||
      time - published_ >= Seconds(well || failed_ ? timeouts::kRepublish : timeouts::kLongStall);
  if (news.publish) published_ = time;
  return news;
}

void Chronicle::ReviewStall(const v1::Report& report, Duration waited, double time) {
  if (report.state() == proto::state::kFailed) {
    failed_ = true;
    stuck_until_ = time;
    if (report.findings().empty() || !MayFollowFromAStall(report.findings(0))) facts_.clear_stall();
    return;
  }
  const bool stuck = report.state() == proto::state::kStuck && !IsSuspended(report);
  const double since = time - Seconds(waited);
  // The ranks may have moved and stalled again between two looks.
  const bool moved = waited >= timeouts::kStuck && since > stuck_until_;
  if (stuck_since_ != 0 && (!stuck || moved)) {
    if (warned_) {
      Note("resumed", "went on after " + proto::FormatSeconds(time - stuck_since_), time);
    } else {
      // Healthy jobs have short stalls, which would crowd out what matters.
      std::erase_if(timeline_, [&](const v1::Event& event) {
        return event.unix_seconds() >= stuck_since_ &&
               (event.kind() == "stall" || event.kind() == "finding");
      });
    }
    stuck_since_ = 0;
    warned_ = false;
    noted_.clear();
  }
  if (stuck && stuck_since_ == 0) {
    stuck_since_ = since;
    // An observer may learn only now that the job had formed by then.
    for (v1::Event& event : timeline_) {
      if (event.kind() == "formed") event.set_unix_seconds(std::min(event.unix_seconds(), since));
    }
    const auto waiting = proto::RankSet::Parse(report.waiting()).value_or(proto::RankSet());
    Note("stall", waiting.empty() ? "the job stalled" : waiting.Phrase() + " began to wait", since);
  }
  stuck_until_ = time;
  facts_.clear_stall();
  if (!stuck && report.state() != proto::state::kJoining) return;
  *facts_.mutable_stall() = report.findings();
}

void Chronicle::NoteFindings(const v1::Report& report, double time) {
  for (const v1::Finding& finding : report.findings()) {
    // An exit is in the timeline as an ending.
    if (proto::HasCause(finding, Cause::kExited) ||
        finding.confidence() == proto::confidence::kUnknown) {
      continue;
    }
    const std::string key = absl::StrCat(finding.cause(), " ", finding.ranks());
    if (std::ranges::count(noted_, key) != 0) continue;
    if (noted_.size() == kMaxEvents) noted_.erase(noted_.begin());
    noted_.push_back(key);
    const bool abort = proto::HasCause(finding, Cause::kAborted);
    std::string text = proto::Headline(finding);
    text[0] = absl::ascii_tolower(static_cast<unsigned char>(text[0]));
    for (const v1::Evidence& item : finding.evidence()) {
      if (abort && item.label() == "by") absl::StrAppend(&text, " by ", item.text());
    }
    Note(abort ? "abort" : "finding", text, time);
  }
}

void Chronicle::Complete(v1::Report& report, Instant now) const {
  report.MergeFrom(facts_);
  if (!failed_) report.clear_stall();
  const double time = ended_ != 0 ? ended_ : calendar_.UnixSeconds(now);
  // A root counts towards its deadline only the time in which it is awake.
  if (formed_) report.set_elapsed_seconds(std::max(0.0, time - facts_.started_unix_seconds()));
  if (stuck_since_ != 0) report.set_stuck_seconds((failed_ ? stuck_until_ : time) - stuck_since_);
  std::vector<v1::Event> events = timeline_;
  if (!last_arrival_.text().empty()) {
    events.insert(events.begin() + 1, MakeEvent("arrival", last_arrival_.text() + " arrived last",
                                                last_arrival_.unix_seconds()));
  }
  std::ranges::stable_sort(events, {}, &v1::Event::unix_seconds);
  *report.mutable_timeline() = {events.begin(), events.end()};
  PutFirstCauseFirst(report);
}

std::string RunName(double started_unix_seconds) {
  return absl::StrCat(absl::Hex(static_cast<uint64_t>(std::max(started_unix_seconds, 0.0) * 1e6)));
}

void SetProgram(const v1::Program& program, v1::Report& report) {
  if (program.name().empty()) return;
  if (report.command().empty())
    report.set_command(proto::Clip(program.command(), kMaxCommandBytes));
  if (!report.program().empty()) return;
  report.set_program(proto::Clip(program.name(), kMaxNameBytes));
  report.set_user(proto::Clip(program.user(), kMaxNameBytes));
  report.set_uid(program.uid());
  report.set_version(proto::Clip(program.version(), kMaxNameBytes));
}

std::string StallWarning(v1::Report report) {
  proto::Redact(report);
  return absl::StrCat(
      "stuck for ", proto::FormatSeconds(report.stuck_seconds()),
      report.findings().empty() ? "" : ": " + proto::RenderLine(report.findings(0)));
}

}  // namespace muster::history
