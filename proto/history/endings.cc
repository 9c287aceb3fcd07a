#include "proto/history/endings.h"

#include <algorithm>
#include <csignal>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "proto/report/ending.h"
#include "proto/report/exception.h"
#include "proto/report/finding.h"
#include "proto/report/text.h"

namespace muster::history {
namespace {

// A signal that comes this much later than a rank has left its job did not make the rank leave.
constexpr double kLateSignalSeconds = 0.2;
// Ranks that end alike within this time share one entry of the timeline.
constexpr double kAlikeSeconds = 1;
constexpr int kQuotedLines = 3;

// -1 unless the process has exited.
int ExitStatusOf(const v1::Ending& ending) {
  absl::string_view how = ending.how();
  int status = -1;
  return absl::ConsumePrefix(&how, "exited with status ") && absl::SimpleAtoi(how, &status) ? status
                                                                                            : -1;
}

// Shells, and scripts that handle a signal, exit with 128 plus the signal's number.
int SignalOf(const v1::Ending& ending) {
  return ending.signal() != 0 ? static_cast<int>(ending.signal())
                              : std::max(ExitStatusOf(ending) - 128, 0);
}

bool FollowsJob(const v1::Ending& ending) {
  if (IsCancel(ending) || ending.out_of_memory()) return true;
  const auto of_hardware = [](const std::string& text) {
    return proto::KindOf(text) == proto::ExceptionKind::kHardware;
  };
  if (!ending.exception().empty()) return !of_hardware(ending.exception());
  return ExitStatusOf(ending) >= 0 && SignalOf(ending) == 0 &&
         std::ranges::none_of(ending.stderr_lines(), of_hardware);
}

void Merge(v1::Ending other, v1::Ending& known) {
  if (other.unix_seconds() < known.unix_seconds()) known.Swap(&other);
  const double earliest = known.unix_seconds();
  if (!IsCancel(known) && IsCancel(other) && other.unix_seconds() - earliest > kLateSignalSeconds) {
    other.clear_signal();
    other.clear_cancel_signal();
    other.clear_cancelled_by();
  }
  if (proto::IsHidden(known.exception()) && !other.exception().empty()) known.clear_exception();
  (known.stderr_lines_size() < other.stderr_lines_size() ? known : other).clear_stderr_lines();
  if (known.out_of_memory()) other.clear_out_of_memory();
  if (other.out_of_memory()) known.clear_out_of_memory();
  other.MergeFrom(known);
  known.Swap(&other);
}

std::string Deed(const v1::Ending& ending) {
  if (ending.cancel_signal() == 0) return ending.how().empty() ? "ended" : ending.how();
  return absl::StrCat("was sent ", CancelSignalOf(ending),
                      ending.cancelled_by().empty() ? "" : " by ", ending.cancelled_by());
}

}  // namespace

void AddEnding(v1::Ending ending, Endings& endings) {
  const auto known = std::ranges::find(endings, ending.rank(), &v1::Ending::rank);
  if (known != endings.end()) {
    Merge(std::move(ending), *known);
  } else if (endings.size() < kMaxEndings) {
    *endings.Add() = std::move(ending);
  } else if (ending.unix_seconds() < endings.rbegin()->unix_seconds()) {
    *endings.rbegin() = std::move(ending);
  } else {
    return;
  }
  std::stable_sort(endings.pointer_begin(), endings.pointer_end(),
                   [](const v1::Ending* a, const v1::Ending* b) {
                     return a->unix_seconds() < b->unix_seconds();
                   });
}

const v1::Ending* FindEnding(const Endings& endings, uint32_t rank) {
  const auto found = std::ranges::find(endings, rank, &v1::Ending::rank);
  return found == endings.end() ? nullptr : &*found;
}

bool IsKnown(const v1::Ending& ending) {
  return !ending.how().empty() || !ending.exception().empty() || ending.signal() != 0;
}

bool IsCancel(const v1::Ending& ending) {
  const int signal = SignalOf(ending);
  return ending.cancel_signal() != 0 ||
         (ending.exception().empty() &&
          (signal == SIGTERM || signal == SIGINT || signal == SIGHUP));
}

std::string CancelSignalOf(const v1::Ending& ending) {
  return proto::SignalName(ending.cancel_signal() != 0 ? static_cast<int>(ending.cancel_signal())
                                                       : SignalOf(ending));
}

bool IsReaction(const v1::Ending& ending) {
  return proto::KindOf(ending.exception()) == proto::ExceptionKind::kReaction;
}

void Quote(const v1::Ending& ending, v1::Finding& finding) {
  v1::Finding quotes;
  if (!ending.how().empty() && !absl::StrContains(finding.detail(), ending.how())) {
    proto::AddEvidence(quotes, "status", ending.how());
  }
  if (ending.cancel_signal() != 0) proto::AddEvidence(quotes, "signal", Deed(ending));
  if (!ending.exception().empty()) proto::AddConfidential(quotes, "error", ending.exception());
  // The kernel kills with SIGKILL. PyTorch raises an exception if the victim was a loader's worker.
  const bool killed = SignalOf(ending) == SIGKILL;
  if (ending.out_of_memory() || (killed && ending.has_out_of_memory())) {
    proto::AddEvidence(quotes, "memory",
                       absl::StrCat("its cgroup recorded ", ending.out_of_memory() ? "an" : "no",
                                    " out-of-memory kill"));
  }
  const int lines = ending.exception().empty() ? ending.stderr_lines_size() : 0;
  for (int i = std::max(0, lines - kQuotedLines); i < lines; ++i) {
    proto::AddConfidential(quotes, "stderr", ending.stderr_lines(i));
  }
  v1::Finding others;
  for (const v1::Evidence& item : finding.evidence()) {
    if (std::ranges::count(quotes.evidence(), item.label(), &v1::Evidence::label) == 0) {
      *others.add_evidence() = item;
    }
  }
  quotes.MergeFrom(others);
  finding.mutable_evidence()->Swap(quotes.mutable_evidence());

  if (IsKnown(ending)) finding.set_follows_job(FollowsJob(ending));
  // An observer may have made its finding while the process was still ending.
  if (finding.next() == kAdviceAfterEarlyExit && !ending.how().empty() &&
      ExitStatusOf(ending) != 0) {
    finding.set_next(std::string(proto::InfoOf(proto::Cause::kExited).advice));
  }
  if (ending.out_of_memory()) finding.set_next("give the job more memory, or make it use less");
}

void AddEndingsToTimeline(v1::Report& report) {
  std::vector<v1::Event> events;
  for (const v1::Event& event : report.timeline()) {
    if (event.kind() != "exit" && event.kind() != "signal") events.push_back(event);
  }
  struct Group {
    const v1::Ending* first;
    std::vector<uint32_t> ranks;
  };
  std::vector<Group> groups;
  for (const v1::Ending& ending : report.endings()) {
    auto group = std::ranges::find_if(groups, [&](const Group& each) {
      return Deed(*each.first) == Deed(ending) &&
             ending.unix_seconds() - each.first->unix_seconds() < kAlikeSeconds;
    });
    if (group == groups.end()) group = groups.insert(group, {&ending, {}});
    group->ranks.push_back(ending.rank());
  }
  for (const auto& [first, ranks] : groups) {
    std::string deed = Deed(*first);
    if (ranks.size() > 1 && deed.starts_with("was ")) deed.replace(0, 3, "were");
    v1::Event& event = events.emplace_back();
    event.set_unix_seconds(first->unix_seconds());
    event.set_kind(IsCancel(*first) ? "signal" : "exit");
    const bool placed = ranks.size() == 1 && !first->host().empty();
    event.set_text(proto::Printable(absl::StrCat(proto::RankSet::Of(ranks).Phrase(),
                                                 placed ? " on " + first->host() : "", " ", deed)));
  }
  // An observer may learn only from an ending that the job had formed by then.
  for (v1::Event& event : events) {
    if (event.kind() != "formed" || report.endings().empty()) continue;
    event.set_unix_seconds(std::min(event.unix_seconds(), report.endings(0).unix_seconds()));
  }
  std::ranges::stable_sort(events, {}, &v1::Event::unix_seconds);
  *report.mutable_timeline() = {events.begin(), events.end()};
}

}  // namespace muster::history
