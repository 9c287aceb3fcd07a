#include "daemon/root/core/job.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "config/hosts.h"
#include "proto/history/first_cause.h"
#include "proto/report/render.h"
#include "proto/report/text.h"
#include "proto/wire/timeouts.h"

namespace muster::root {
namespace {

using config::LogLevel;
using diagnosis::Findings;
using diagnosis::Member;
using proto::Cause;
using Presence = Member::Presence;

constexpr size_t kMaxVerdicts = 64;
// A launcher may be ending every rank, and each announcement goes to all that are left.
constexpr size_t kMaxFurtherLosses = 32;
constexpr Duration kArrivalPause{100};
constexpr size_t kMaxReasonBytes = 1024;
constexpr uint64_t kMaxExtensionMs = uint64_t{1} << 36;

}  // namespace

Job::Job(JobConfig config, Instant now, Effects& effects)
    : config_(std::move(config)),
      effects_(effects),
      formation_(config_, roster_, attendance_, effects_, now),
      record_(config_, effects_, now) {}

Reporter Job::ReporterAt(Instant now) const {
  return {config_,      roster_,     attendance_, formation_,
          liveness_,    monitor_,    failures_,   investigation_.testimonies(),
          not_checked_, store_used_, ended_,      now};
}

void Job::OnHello(Stream stream, const v1::Hello& hello, const Origin& origin, Instant now) {
  const Member* holder = roster_.Find(hello.rank());
  const bool rival = holder != nullptr && holder->incarnation != hello.incarnation();
  // A relay that was frozen may deliver a hello after the rank has sent a later one directly.
  if (holder != nullptr && !rival && hello.dial() < holder->dial) return;
  formation_.deadline().OnRankHeard(now);
  if (config_.lost_root && hello.holds_root() && !rival) {
    summoner_.Begin(hello.rank(), now);
    record_.chronicle().OnTakeover(*config_.lost_root,
                                   absl::StrCat("rank ", hello.rank(), " on ", hello.host()), now);
  }
  if (roster_.Recognise(hello) == nullptr) {
    roster_.Add(hello, now);
    formation_.OnArrival(hello, now);
    record_.chronicle().OnArrival(hello.rank(), hello.host(), hello.program(), now);
  }
  if (hello.phase() == v1::Hello::RUNNING && !formed()) store_.OnRestart(hello.world_size(), now);
  // A rank that has missed the go cannot have written anything.
  if (hello.phase() == v1::Hello::READY && !rival) store_.OnKeys(hello.rank(), {});
  formation_.OnHello(hello, origin, now);
  liveness_.OnHello(stream, hello, rival, now);
  formation_.Welcome(stream, hello, now);
  if (rival) return;
  roster_.SetDaemonPort(hello.rank(), hello.profile().daemon_port());
  if (hello.phase() >= v1::Hello::READY) monitor_.NoteHeldUp(hello.rank(), now);
  for (const proto::Payload& verdict : verdicts_) effects_.sends.push_back({stream, verdict});
  formation_.CatchUp(stream, hello);
}

void Job::OnFrame(Stream stream, const v1::Frame& frame, Instant now) {
  attendance_.Hear(stream, now);
  if (frame.has_heartbeat()) {
    attendance_.SetSilentStreams(stream.connection, frame.heartbeat());
    if (attendance_.AnyHeardOn(stream.connection))
      formation_.deadline().OnHeartbeat(stream.connection, now);
    return;
  }
  const std::optional<uint32_t> rank = attendance_.RankOf(stream);
  if (!rank || phase() == Phase::kEnded) return;
  formation_.deadline().OnRankHeard(now);
  switch (frame.body_case()) {
    case v1::Frame::kReady:
      formation_.OnReady(*rank);
      break;
    case v1::Frame::kRingOrder:
      formation_.OnRingOrder(frame.ring_order());
      break;
    case v1::Frame::kProgress:
      formation_.deadline().OnRemaining(*rank, BoundedDuration(frame.progress().remaining_ms()),
                                        now);
      monitor_.OnProgress(*rank, frame.progress(), now);
      break;
    case v1::Frame::kTrouble:
      OnTrouble(frame.trouble(), now);
      break;
    case v1::Frame::kGoodbye:
      if (!formed()) break;
      monitor_.OnGoodbye(*rank, frame.goodbye(), now);
      if (frame.goodbye().last()) liveness_.Depart(*rank, Presence::kLeft);
      break;
    case v1::Frame::kStreamClosed:
      monitor_.OnDetached(liveness_.OnStreamClosed(stream, now));
      break;
    case v1::Frame::kExpectedHosts:
      OnExpectedHosts(*rank, frame.expected_hosts());
      break;
    case v1::Frame::kCheckedIn:
      roster_.SetDaemonPort(*rank, frame.checked_in().port());
      break;
    case v1::Frame::kTestimonies:
      investigation_.OnTestimonies(frame.testimonies(), now);
      break;
    case v1::Frame::kSummons:
      for (const uint32_t gone : summoner_.OnAnswer(*rank, frame.summons(), now))
        liveness_.Depart(gone, Presence::kLeft);
      break;
    case v1::Frame::kStoreKeys:
      store_.OnKeys(*rank, frame.store_keys());
      break;
    case v1::Frame::kStoreRequest:
      store_used_ = true;
      SendReplies(store_.Handle(*rank, frame.store_request(), now));
      break;
    default:  // From a later release.
      break;
  }
}

void Job::OnExpectedHosts(uint32_t rank, const v1::ExpectedHosts& expected) {
  const auto runs =
      config::ParseHosts(expected.hosts(), static_cast<int>(roster_.Find(rank)->world_size));
  if (runs.ok()) {
    roster_.Expect(*runs);
  } else {
    Log(LogLevel::kWarn, absl::StrCat("ignoring the expected hosts: ", runs.status().message()));
  }
}

void Job::OnTrouble(const v1::Trouble& trouble, Instant now) {
  const uint64_t communicator = trouble.communicator();
  if (trouble.kind() == v1::Trouble::FINDING) monitor_.NoteFailure(now);
  if (trouble.kind() == v1::Trouble::TIMEOUT) {
    investigation_.OnTimeout(communicator, now);
  } else if (trouble.kind() == v1::Trouble::MISMATCH) {
    // A root that has restarted, and still misses ranks, cannot judge. The rank decides by itself.
    if (phase() == Phase::kJoining) return;
    // A link also breaks when its other end dies, and the monitor's pause lets that be seen first.
    monitor_.OnMismatch(communicator, trouble.finding(), now);
  } else if (!formed()) {
    Fail(judge_.OnTrouble(trouble.finding()), now);
  } else if (communicator == 0) {
    Lose(trouble.finding(), now, now);
  } else if (auto failure = monitor_.Fail(communicator, {trouble.finding()})) {
    // A rank finds either of these only when its own call has timed out.
    const bool timed_out = proto::HasCause(trouble.finding(), Cause::kSilent) ||
                           proto::HasCause(trouble.finding(), Cause::kStopped);
    FailCommunicator(*std::move(failure), timed_out, now);
  } else if (failed() && proto::HasCause(trouble.finding(), Cause::kLocalError)) {
    // Too late to be the cause, but only that rank knows of the error.
    failures_.FailJob({trouble.finding()}, now);
  }
}

void Job::OnDisconnect(ConnectionId connection, Closure closure, Instant now) {
  monitor_.OnDetached(liveness_.OnDisconnect(connection, closure, formed(), now));
}

void Job::OnExit(const v1::Exit& exit, Instant now) {
  // A wrapper knows its rank by the launcher's number, which in a shrink is another process's.
  if (roster_.renumbered() && exit.identity().init() != config_.identity.init()) return;
  const Member* member = roster_.Find(exit.rank());
  // That process never joined, so it is not the one that holds the rank.
  if (member != nullptr && exit.before_joining()) return;
  const bool needed = member == nullptr ? !formed() && exit.rank() < roster_.world_size()
                                        : member->presence == Presence::kHere;
  const bool lost = needed && phase() != Phase::kEnded && (!formed() || !exit.success());
  const bool explains = member != nullptr && member->presence == Presence::kExited;
  // After a clean exit a goodbye may still be on its way, and the connection's end will tell.
  if (!lost && !explains) return;
  v1::Ending ending;
  ending.set_rank(exit.rank());
  ending.set_host(proto::Clip(exit.host(), config::kMaxNameBytes));
  ending.set_pid(exit.pid());
  ending.set_how(proto::Clip(exit.how(), kMaxReasonBytes));
  record_.chronicle().OnEnding(std::move(ending), now);
  if (lost) {
    Lose(diagnosis::ExplainExit(exit, member != nullptr), now, now);
  } else if (++explained_losses_ <= kMaxFurtherLosses) {
    record_.Publish(ReporterAt(now));
  }
}

void Job::OnExhausted(uint64_t allowed, Instant now) {
  if (Findings findings = judge_.OnExhausted(allowed, now); !findings.empty())
    Fail(std::move(findings), now);
}

void Job::OnResumed(Duration asleep, Instant now) {
  if (phase() < Phase::kRunning) formation_.deadline().OnResumed(asleep, now);
}

void Job::Ask(QueryId id, const v1::Query& query, const Asker& asker, Instant now) {
  const bool ended = phase() == Phase::kEnded;
  if (query.kind() == v1::Query::REPORT && !ended && (!failed() || monitor_.AnyAlive())) {
    respondent_.Defer(id, query, asker);
    return investigation_.OnQuery(now);
  }
  if (query.kind() == v1::Query::EXTEND) {
    if (phase() >= Phase::kRunning) return respondent_.Refuse(id, "the job is no longer joining");
    formation_.deadline().Extend(Duration(std::min(query.extend_ms(), kMaxExtensionMs)), now);
  } else if (query.kind() == v1::Query::ABORT) {
    if (ended) return respondent_.Refuse(id, "the job has already ended");
    Fail({history::ExplainAbort(query)}, now);
  }
  respondent_.Answer(id, query, asker, ReporterAt(now));
}

void Job::Advance(Instant now) {
  if (phase() == Phase::kEnded) return;
  if (const auto loss = liveness_.DecideLosses(now)) Lose(*loss, now - timeouts::kCloseGrace, now);
  if (phase() != Phase::kEnded) AdvanceFormation(now);
  if (phase() == Phase::kEnded) return;
  summoner_.Advance(now);
  if (investigation_.CheckUp(record_.stuck(), now)) record_.Refresh(ReporterAt(now));
  Monitor::Changes changes = monitor_.Advance(now);
  for (Monitor::Failure& failure : changes.failures) {
    if (proto::HasCause(failure.findings[0], Cause::kLinkDown)) {
      failure.findings = ReporterAt(now).ExplainBrokenLink(failure.findings[0]);
    }
    FailCommunicator(std::move(failure), /*timed_out=*/false, now);
  }
  for (const uint64_t communicator : changes.destroyed) failures_.Close(communicator);
  SendReplies(store_.Advance(now));
  if (const auto askers = investigation_.Advance(now)) Conclude(*askers, now);
  if (phase() != Phase::kRunning) return;
  const bool abandoned = liveness_.abandon_at() <= now;
  if (abandoned && !liveness_.all_departed() && !failed()) {
    const diagnosis::Ranks silent = liveness_.Silent(now);
    Fail(diagnosis::ExplainAbsence(roster_, {}, silent, {}, liveness_.CutOff(silent, now)).findings,
         now);
  }
  if (abandoned || liveness_.all_departed()) End(now);
}

void Job::AdvanceFormation(Instant now) {
  const Phase before = formation_.phase();
  if (Findings conflicts = formation_.Advance(now); !conflicts.empty()) {
    Fail(std::move(conflicts), now);
    return;
  }
  if (formation_.phase() == before) return;
  if (before == Phase::kJoining) {
    monitor_.Open(formation_.rendezvous_id(), roster_.world_size());
    investigation_.OnTableSent(now);
  }
  if (formed()) {
    record_.chronicle().OnFormed(roster_.world_size(), now);
    investigation_.OnFormed(now);
    Log(LogLevel::kInfo, absl::StrCat("formed with ", roster_.world_size(), " ranks in ",
                                      proto::FormatDuration(Between(started(), now))));
  }
}

Instant Job::next_wake() const {
  if (phase() == Phase::kEnded) return kNever;
  return std::min({formation_.next_wake(), liveness_.next_loss(),
                   formed() ? liveness_.abandon_at() : kNever, monitor_.next_wake(),
                   summoner_.next_wake(), investigation_.next_wake(), store_.next_wake()});
}

bool Job::Waiting() const {
  return phase() == Phase::kRunning ? monitor_.AnyStalled() : phase() != Phase::kEnded;
}

void Job::Conclude(const Investigation::Askers& askers, Instant now) {
  if (phase() == Phase::kRunning) liveness_.AllowForSuspension(now);
  if (!askers.timeouts.empty() && phase() == Phase::kRunning) FailTimedOut(askers.timeouts, now);
  // A checkup of a joining job that has heard from no daemon can have found no dead rank.
  const bool forming =
      phase() == Phase::kLinking ||
      (phase() == Phase::kJoining && (formation_.deadline().expiry() <= now ||
                                      !investigation_.testimonies().testimonies().empty()));
  // A diagnosis that nobody has asked for would only delay a large job whose ranks are pouring in.
  const bool arriving = !forming && !formed() && now - formation_.last_arrival() < kArrivalPause;
  if (!askers.queried && (phase() == Phase::kEnded || failed() || arriving)) return;
  v1::Report report = phase() == Phase::kEnded
                          ? Summary(now)
                          : judge_.AllowForShortage(ReporterAt(now).Diagnose(), now);
  if (forming) {
    ConcludeWhileForming(report, now);
    if (failed()) report = Summary(now);
  }
  // While a loss is being decided the stall seems to be over, and it may be the first cause.
  if (liveness_.next_loss() == kNever) {
    const std::optional<std::string> warning = record_.OnDiagnosis(ReporterAt(now), report);
    if (warning) Log(LogLevel::kWarn, *warning);
  }
  if (askers.queried) respondent_.AnswerDeferred(std::move(report), ReporterAt(now));
}

void Job::FailTimedOut(const std::set<uint64_t>& communicators, Instant now) {
  const diagnosis::WaitGraph graph = monitor_.Graph(now);
  const diagnosis::Ranks silent = liveness_.Silent(now);
  for (const uint64_t communicator : communicators) {
    Findings findings = ReporterAt(now).ExplainTimeout(graph, communicator, silent);
    // With nothing to add, the root leaves it to the rank to say what it saw.
    if (findings.empty()) continue;
    // Subgroups that wait for each other fail together, or the last would find no cause left.
    std::set<uint64_t> failing;
    if (proto::HasCause(findings[0], Cause::kCollectiveMismatch)) {
      failing = graph.Explain(communicator).subgroups;
    }
    failing.insert(communicator);
    for (const uint64_t id : failing) {
      if (auto failure = monitor_.Fail(id, findings)) {
        FailCommunicator(*std::move(failure), /*timed_out=*/true, now);
      }
    }
  }
}

void Job::ConcludeWhileForming(const v1::Report& report, Instant now) {
  if (formation_.deadline().expiry() <= now) {
    FailAtDeadline(report, now);
  } else if (Findings findings = judge_.BeforeDeadline(report, now); !findings.empty()) {
    Fail(std::move(findings), now);
  }
}

void Job::FailAtDeadline(const v1::Report& report, Instant now) {
  if (phase() == Phase::kJoining) {
    const proto::RankSet joined = roster_.Joined();
    Log(LogLevel::kError,
        absl::StrCat("never_connected (EI0015): topo exchange server get socket timeout after ",
                     proto::FormatDuration(Between(started(), now)),
                     "; connected ranks: ", joined.ToString(),
                     "; missing ranks: ", joined.Complement(roster_.world_size()).ToString()));
  }
  not_checked_.assign(report.not_checked().begin(), report.not_checked().end());
  Fail(judge_.AtDeadline(report), now, /*timed_out=*/true);
}

void Job::Fail(Findings findings, Instant now, bool timed_out) {
  if (phase() == Phase::kEnded) return;
  if (!formed() && roster_.conflicted()) {
    // Whatever else has gone wrong since, the conflict came first.
    findings = diagnosis::FindConflicts(roster_);
    timed_out = false;
  }
  timed_out_ = timed_out;
  monitor_.FailAll();
  failures_.FailJob(findings, now);
  v1::Verdict verdict;
  verdict.set_timed_out(timed_out);
  Announce(std::move(verdict), findings, roster_.Joined(), now);
  if (formed()) return;
  attendance_.CloseAll(effects_);
  End(now);
}

void Job::FailCommunicator(Monitor::Failure failure, bool timed_out, Instant now) {
  if (!formed()) {
    Fail(std::move(failure.findings), now);
    return;
  }
  // A root that has restarted learns the first communicator's id only once every rank is back.
  const bool first = formation_.rendezvous_id() == 0
                         ? failure.size == roster_.world_size()
                         : failure.communicator == formation_.rendezvous_id();
  if (first) {
    failures_.FailJob(failure.findings, now);
  } else {
    failures_.FailCommunicator(failure.communicator, failure.members, failure.findings, now);
  }
  v1::Verdict verdict;
  verdict.set_communicator(failure.communicator);
  verdict.set_timed_out(timed_out);
  Announce(std::move(verdict), failure.findings, failure.members, now);
}

void Job::Lose(const v1::Finding& finding, Instant when, Instant now) {
  const auto lost = proto::RankSet::Parse(finding.ranks());
  if (!lost.ok() || lost->size() > roster_.world_size()) return;
  bool news = false;
  for (const uint32_t rank : lost->ToVector()) {
    if (!liveness_.Depart(rank, Presence::kExited)) continue;
    news = true;
    if (proto::HasCause(finding, Cause::kExited)) NoteEnding(rank, when);
  }
  v1::Verdict verdict;
  verdict.set_lost(lost->ToString());
  if (!formed()) {
    Fail({finding}, now);
  } else if (monitor_.FailThoseOf(*lost) || !failed()) {
    failures_.FailJob({finding}, now);
    Announce(std::move(verdict), {finding}, roster_.Joined(), now);
  } else if (news && ++further_losses_ <= kMaxFurtherLosses) {
    // The loss fails nothing that the root knows of, but a subgroup or a shrink may be forming.
    Broadcast(std::move(verdict), {finding}, roster_.Joined(), now);
  }
}

void Job::NoteEnding(uint32_t rank, Instant when) {
  v1::Ending ending;
  ending.set_rank(rank);
  ending.set_host(roster_.HostOf(rank));
  ending.set_pid(roster_.Find(rank)->pid);
  record_.chronicle().OnEnding(std::move(ending), when);
}

void Job::Announce(v1::Verdict verdict, const Findings& findings, const proto::RankSet& members,
                   Instant now) {
  Log(LogLevel::kError, proto::RenderLine(findings[0]));
  monitor_.NoteFailure(now);
  Broadcast(std::move(verdict), findings, members, now);
  if (formed() && failed()) record_.Publish(ReporterAt(now));
}

void Job::Broadcast(v1::Verdict verdict, const Findings& findings, const proto::RankSet& members,
                    Instant now) {
  v1::Frame frame;
  *frame.mutable_verdict() = std::move(verdict);
  *frame.mutable_verdict()->mutable_report() = ReporterAt(now).ForVerdict(findings, members);
  if (verdicts_.size() == kMaxVerdicts) verdicts_.pop_front();
  attendance_.Broadcast(verdicts_.emplace_back(proto::Encode(frame)), effects_);
}

void Job::End(Instant now) {
  ended_ = now;
  failures_.End(now);
  store_ = {};
  formation_.Abandon();
  record_.chronicle().OnEnd(now);
  record_.Publish(ReporterAt(now), /*ends_job=*/true);
  Conclude(investigation_.Finish(now), now);
}

void Job::SendReplies(const StoreService::Replies& replies) {
  for (const auto& [rank, message, value, awaited] : replies) {
    if (value) attendance_.Send(rank, value, effects_);
    v1::Frame frame;
    *frame.mutable_store_reply() = message;
    attendance_.Send(rank, proto::Encode(frame), effects_);
  }
}

void Job::Log(LogLevel level, absl::string_view text) {
  effects_.logs.push_back(
      {level, proto::Printable(absl::StrCat("root of job ", config_.identity.job(), " (attempt ",
                                            config_.identity.attempt(), "): ", text))});
}

}  // namespace muster::root
