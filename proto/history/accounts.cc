#include "proto/history/accounts.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <vector>

#include "proto/history/endings.h"
#include "proto/history/first_cause.h"
#include "proto/report/finding.h"
#include "proto/report/nodes_init.h"

namespace muster::history {
namespace {

namespace source = proto::source;
namespace state = proto::state;
using proto::EndOf;
using proto::HasEnded;

// A launcher may start one wrapper this long after another has ended.
constexpr double kLaunchSeconds = 1;
// A root may hear of a process's end this long after a witness has seen it.
constexpr double kTellingSeconds = 10;
constexpr int kMaxAbridgedHosts = 64;

const std::string& NameOf(const v1::Report& report) {
  return report.alias().empty() ? report.job() : report.alias();
}

bool IsWitness(const v1::Report& report) { return report.source() == source::kWitness; }
bool IsObserver(const v1::Report& report) { return report.source() == source::kObserver; }

bool SameName(const v1::Report& a, const v1::Report& b) {
  if (a.init() == proto::kNodesInit || b.init() == proto::kNodesInit) return a.init() == b.init();
  if ((a.init() == proto::kRoundsInit) != (b.init() == proto::kRoundsInit)) return false;
  // An observer counts attempts by itself.
  const bool same_attempt = a.attempt() == b.attempt() || a.attempt() == 0 || b.attempt() == 0 ||
                            IsObserver(a) != IsObserver(b);
  return NameOf(a) == NameOf(b) && a.step() == b.step() && same_attempt &&
         (a.init() == b.init() || a.init().empty() || b.init().empty()) &&
         (!a.has_uid() || !b.has_uid() || a.uid() == b.uid());
}

bool ShareAnEnding(const v1::Report& a, const v1::Report& b) {
  return std::ranges::any_of(
      a.endings(), [&](const v1::Ending& each) { return FindEnding(b.endings(), each.rank()); });
}

bool SawOneProcessEnd(const v1::Report& a, const v1::Report& b) {
  return std::ranges::any_of(a.endings(), [&](const v1::Ending& ours) {
    const v1::Ending* theirs = FindEnding(b.endings(), ours.rank());
    return theirs != nullptr && ours.pid() != 0 && ours.pid() == theirs->pid() &&
           ours.host() == theirs->host() &&
           std::abs(ours.unix_seconds() - theirs->unix_seconds()) <= kTellingSeconds;
  });
}

bool BlamesOnlyAnExit(const v1::Report& report) {
  return !report.findings().empty() &&
         (proto::HasCause(report.findings(0), proto::Cause::kExited) ||
          proto::HasCause(report.findings(0), proto::Cause::kCancelled));
}

// How much an account of a run knows, the most last.
int Merit(const v1::Report& report) {
  const bool failed = report.state() == state::kFailed;
  if (IsLost(report)) return 2;
  if (IsFirsthand(report)) return 6;
  if (IsWitness(report)) return failed ? 1 : 5;
  return failed ? 4 : 3;
}

// The process that is stopped may be the root's, which then cannot say so. But a witness sees only
// one host, so a root that misses further ranks knows more.
bool SeesAStop(const v1::Report& witness, const v1::Report& other) {
  if (!IsWitness(witness) || witness.state() != state::kStuck || witness.findings().empty() ||
      !proto::HasCause(witness.findings(0), proto::Cause::kStopped) ||
      other.state() != state::kRunning) {
    return false;
  }
  const proto::RankSet stopped = proto::SuspectsOf(witness.findings(0));
  return std::ranges::none_of(other.findings(), [&](const v1::Finding& finding) {
    return (proto::HasCause(finding, proto::Cause::kSilent) ||
            proto::HasCause(finding, proto::Cause::kStopped)) &&
           !std::ranges::all_of(proto::SuspectsOf(finding).ToVector(),
                                [&](uint32_t rank) { return stopped.contains(rank); });
  });
}

// An embedded root calls its job finished when its own rank has left, and the others may go on.
bool FailsLater(const v1::Report& rank, const v1::Report& root) {
  return rank.source() == source::kRank && rank.state() == state::kFailed && rank.joined() > 0 &&
         root.source() == source::kRoot && root.state() == state::kFinished &&
         (EndOf(rank) > EndOf(root) || !root.lost_root().empty());
}

uint32_t LastRound(const v1::Report& report) {
  const bool is_lobbys = report.init() == proto::kRoundsInit && !report.rounds().empty();
  return is_lobbys ? report.rounds().rbegin()->number() : 0;
}

bool KnowsACause(const v1::Report& report) {
  return report.state() == state::kFailed && !report.findings().empty() &&
         report.findings(0).confidence() != proto::confidence::kUnknown &&
         !proto::HasCause(report.findings(0), proto::Cause::kCancelled);
}

// Among the accounts of a root and of those that took over from it, the most last. A root that was
// frozen or cut off has only seen everyone go.
int Authority(const v1::Report& report) {
  const bool took_over = report.init() == proto::kRoundsInit ? report.state() == state::kFinished
                                                             : !report.lost_root().empty();
  return (KnowsACause(report) ? 2 : 0) + (took_over ? 1 : 0);
}

bool KnowsBetter(const v1::Report& a, const v1::Report& b) {
  // A lobby that was frozen or cut off knows nothing of the rounds that followed.
  if (LastRound(a) != LastRound(b)) return LastRound(a) > LastRound(b);
  if (SeesAStop(a, b) || SeesAStop(b, a)) return SeesAStop(a, b);
  if (FailsLater(a, b) || FailsLater(b, a)) return FailsLater(a, b);
  const bool rivals = IsFirsthand(a) && a.source() == b.source() && Merit(a) == Merit(b);
  if (rivals && Authority(a) != Authority(b)) return Authority(a) > Authority(b);
  if (Merit(a) != Merit(b)) return Merit(a) > Merit(b);
  if (IsObserver(a) != IsObserver(b)) {
    return IsObserver(a) ? ObserverKnowsBetter(a, b) : !ObserverKnowsBetter(b, a);
  }
  if (a.source() == source::kRank && a.state() == state::kFailed) return EndOf(a) < EndOf(b);
  return EndOf(a) > EndOf(b);
}

void PrependEarlierEvents(const v1::Report& from, v1::Report& report) {
  if (report.timeline().empty()) return;
  google::protobuf::RepeatedPtrField<v1::Event> events;
  for (const v1::Event& event : from.timeline()) {
    if (event.unix_seconds() < report.timeline(0).unix_seconds()) *events.Add() = event;
  }
  events.MergeFrom(report.timeline());
  report.mutable_timeline()->Swap(&events);
}

bool SameRun(const v1::Record& a, const v1::Record& b) {
  return (a.key() == b.key() || a.key().empty() || b.key().empty()) &&
         history::SameRun(a.report(), b.report());
}

// Adds `account` to the record of its run among `runs`. False if there is none.
bool Join(const v1::Record& account, const std::vector<v1::Record*>& runs) {
  const auto found =
      std::ranges::find_if(runs, [&](const v1::Record* run) { return SameRun(*run, account); });
  if (found == runs.end()) return false;
  v1::Record other = account;
  if (KnowsBetter(account.report(), (*found)->report())) other.Swap(*found);
  Absorb(other, **found);
  return true;
}

// Joins those of the accounts that `takes` accepts, in their order.
void JoinAll(std::list<v1::Record>& accounts, bool (*takes)(const v1::Report&)) {
  std::map<std::string, std::vector<v1::Record*>> runs;
  accounts.remove_if([&](v1::Record& account) {
    if (!takes(account.report())) return false;
    std::vector<v1::Record*>& namesakes = runs[NameOf(account.report())];
    if (Join(account, namesakes)) return true;
    namesakes.push_back(&account);
    return false;
  });
}

}  // namespace

bool IsFirsthand(const v1::Report& report) {
  return report.source() == source::kRoot || IsObserver(report);
}

bool Outlives(const v1::Report& other, const v1::Report& finished) {
  // Ranks that handle a cancel may finish their init in good order.
  if (!other.endings().empty() && other.endings(0).cancel_signal() != 0 &&
      other.endings(0).unix_seconds() < EndOf(finished)) {
    return false;
  }
  return finished.state() == state::kFinished && !finished.init().empty() &&
         (IsWitness(other) || IsObserver(other)) && other.state() != state::kFinished;
}

bool SameRun(const v1::Report& a, const v1::Report& b) {
  if (!SameName(a, b) || Outlives(a, b) || Outlives(b, a)) return false;
  if (IsFirsthand(a) && a.source() == b.source()) return a.run() == b.run();
  // A rank may end before any other reaches the root, and so before the root's account begins.
  if (IsWitness(a) != IsWitness(b) && SawOneProcessEnd(a, b)) return true;
  // A daemon of release 0.1.0 gives no times.
  if (a.started_unix_seconds() == 0 || b.started_unix_seconds() == 0) {
    return HasEnded(a) == HasEnded(b);
  }
  const double slack =
      IsWitness(a) && IsWitness(b) && HasEnded(a) && HasEnded(b) && !ShareAnEnding(a, b)
          ? kLaunchSeconds
          : 0;
  return a.started_unix_seconds() <= EndOf(b) + slack &&
         b.started_unix_seconds() <= EndOf(a) + slack;
}

bool ObserverKnowsBetter(const v1::Report& observers, const v1::Report& roots) {
  // A rank that the observer finds in no call may be waiting in one of Muster's own.
  if (roots.state() == state::kStuck && !observers.findings().empty() &&
      proto::HasCause(observers.findings(0), proto::Cause::kStraggler)) {
    const auto waiting = proto::RankSet::Parse(roots.waiting()).value_or(proto::RankSet());
    return !std::ranges::all_of(proto::SuspectsOf(observers.findings(0)).ToVector(),
                                [&](uint32_t rank) { return waiting.contains(rank); });
  }
  if (!observers.findings().empty() && observers.state() != state::kJoining &&
      !BlamesOnlyAnExit(observers)) {
    return true;
  }
  if (roots.state() == state::kFailed) return BlamesOnlyAnExit(roots);
  return roots.findings().empty() && roots.state() != state::kJoining;
}

void Absorb(const v1::Record& other, v1::Record& record) {
  const v1::Report& theirs = other.report();
  v1::Report& report = *record.mutable_report();
  if (record.key().empty()) record.set_key(other.key());
  if (!record.has_picture() && other.has_picture()) *record.mutable_picture() = other.picture();
  record.set_unix_ms(std::max(record.unix_ms(), other.unix_ms()));
  if (report.program().empty()) report.set_program(theirs.program());
  if (report.version().empty()) report.set_version(theirs.version());
  if (report.command().empty()) report.set_command(theirs.command());
  if (report.user().empty()) report.set_user(theirs.user());
  if (theirs.has_uid() && !report.has_uid()) report.set_uid(theirs.uid());
  if (report.hosts_size() < theirs.hosts_size()) *report.mutable_hosts() = theirs.hosts();

  // The account of a root that was lost has the run's name and its history.
  const bool adopts = IsFirsthand(theirs) && !IsFirsthand(report);
  if (adopts || (IsWitness(report) && IsWitness(theirs) &&
                 theirs.started_unix_seconds() < report.started_unix_seconds())) {
    report.set_elapsed_seconds(std::max(0.0, EndOf(report) - theirs.started_unix_seconds()));
    report.set_started_unix_seconds(theirs.started_unix_seconds());
    report.set_run(theirs.run());
  }
  if (adopts || (report.timeline().empty() && IsFirsthand(theirs))) {
    *report.mutable_timeline() = theirs.timeline();
  }
  if (!report.lost_root().empty() && theirs.lost_root().empty() && IsFirsthand(theirs)) {
    PrependEarlierEvents(theirs, report);
  }
  if (report.stall().empty() && !theirs.stall().empty() && !IsFirsthand(report) &&
      report.state() == state::kFailed &&
      (report.findings().empty() || MayFollowFromAStall(report.findings(0)))) {
    *report.mutable_stall() = theirs.stall();
    if (theirs.stuck_seconds() > 0) {
      report.set_stuck_seconds(theirs.stuck_seconds() + EndOf(report) - EndOf(theirs));
    }
  }
  for (const v1::Ending& ending : theirs.endings()) AddEnding(ending, *report.mutable_endings());
  PutFirstCauseFirst(report);
}

std::list<v1::Record> Reconcile(std::list<v1::Record> accounts) {
  accounts.sort([](const v1::Record& a, const v1::Record& b) {
    return std::pair(-Merit(a.report()), a.report().started_unix_seconds()) <
           std::pair(-Merit(b.report()), b.report().started_unix_seconds());
  });
  // A wrapper may end before the root starts, and is tied to the run only by other wrappers.
  JoinAll(accounts, IsWitness);
  JoinAll(accounts, [](const v1::Report&) { return true; });
  const auto order = [](const v1::Record& record) {
    const v1::Report& report = record.report();
    return std::pair(HasEnded(report),
                     HasEnded(report) ? -EndOf(report) : -report.started_unix_seconds());
  };
  accounts.sort([&](const v1::Record& a, const v1::Record& b) { return order(a) < order(b); });
  return accounts;
}

v1::Record AccountOf(v1::Report report) {
  v1::Record record;
  // Only a root's report has timeout_seconds.
  if (report.source().empty()) {
    report.set_source(report.timeout_seconds() > 0 ? source::kRoot : source::kWitness);
  }
  *record.mutable_report() = std::move(report);
  return record;
}

v1::Record AccountIn(const v1::Answer& answer) {
  v1::Record account = AccountOf(answer.reports(0));
  if (answer.has_picture()) *account.mutable_picture() = answer.picture();
  return account;
}

void Backfill(v1::Record& record) {
  v1::Report& report = *record.mutable_report();
  if (!report.source().empty()) return;
  report.set_source(record.author() == v1::Record::ROOT   ? source::kRoot
                    : record.author() == v1::Record::RANK ? source::kRank
                                                          : source::kWitness);
  report.set_started_unix_seconds(static_cast<double>(record.unix_ms()) / 1000 -
                                  report.elapsed_seconds());
}

void BringUpToDate(v1::Report& report, double unix_seconds) {
  const double later = unix_seconds - EndOf(report);
  if (HasEnded(report) || later <= 0) return;
  report.set_elapsed_seconds(report.elapsed_seconds() + later);
  if (report.stuck_seconds() > 0) report.set_stuck_seconds(report.stuck_seconds() + later);
}

v1::Report Abridge(v1::Report report) {
  const auto cut = [](auto* hosts) {
    if (hosts->size() > kMaxAbridgedHosts) hosts->Clear();
  };
  cut(report.mutable_hosts());
  cut(report.mutable_waiting_hosts());
  for (v1::Finding& finding : *report.mutable_findings()) cut(finding.mutable_hosts());
  for (v1::Finding& finding : *report.mutable_stall()) cut(finding.mutable_hosts());
  return report;
}

}  // namespace muster::history
