#include "daemon/agent/witness_reporter.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/str_cat.h"
#include "proto/archive/record.h"
#include "proto/history/accounts.h"
#include "proto/history/chronicle.h"
#include "proto/history/first_cause.h"
#include "proto/report/finding.h"

namespace muster::agent {
namespace {

using v1::Sighting;

const char* AdviceFor(proto::Cause cause) {
  if (cause == proto::Cause::kExited) return "read the rank's own output";
  if (cause == proto::Cause::kStopped) return "continue the process, or detach its debugger";
  if (cause == proto::Cause::kNotJoining) return "see what the process is doing before init";
  return "check that the root is running, and that this host can reach its address";
}

// The ranks of one node that share a cause.
struct Suspects {
  std::vector<uint32_t> ranks;
  std::string detail;  // Of the first rank that was added.

  void Add(uint32_t rank, absl::string_view text) {
    if (ranks.empty()) detail = std::string(text);
    ranks.push_back(rank);
  }

  void AddTo(v1::Report& report, proto::Cause cause, const std::string& host) const {
    if (ranks.empty()) return;
    v1::Finding& finding = *report.add_findings();
    finding = proto::MakeFinding(cause, proto::RankSet::Of(ranks), proto::confidence::kObserved,
                                 detail, AdviceFor(cause));
    finding.add_hosts(host);
  }
};

}  // namespace

v1::Record WitnessReporter::Header(const Process& lead, Instant from, Instant to) const {
  const v1::CheckIn& check_in = lead.check_in;
  v1::Report report;
  report.set_source(proto::source::kWitness);
  report.set_job(check_in.identity().job());
  report.set_step(check_in.identity().step());
  report.set_attempt(check_in.identity().attempt());
  report.set_init(check_in.identity().init());
  report.set_root(check_in.reached().empty() ? check_in.root() : check_in.reached());
  report.set_world_size(check_in.world_size());
  report.set_started_unix_seconds(lead.started -
                                  std::chrono::duration<double>(lead.since - from).count());
  report.set_run(history::RunName(report.started_unix_seconds()));
  report.set_elapsed_seconds(
      std::max(0.0, calendar_.UnixSeconds(to) - report.started_unix_seconds()));
  report.add_hosts(host_);
  history::SetProgram(check_in.program(), report);
  report.set_uid(lead.subject.uid);
  report.add_not_checked("the root, and ranks on other hosts");
  v1::Record record = archive::RecordOf(std::move(report), v1::Record::WITNESS);
  record.set_key(lead.subject.key);
  record.set_uid(lead.subject.uid);
  return record;
}

v1::Ending WitnessReporter::EndingOf(const Process& process) const {
  v1::Ending ending = process.check_in.ending();
  if (!process.check_in.has_ending()) {
    ending.set_unix_seconds(calendar_.UnixSeconds(process.left.value_or(process.since)));
    if (process.check_in.state() == Sighting::EXITED) ending.set_how(process.check_in.detail());
  }
  ending.set_rank(process.check_in.rank());
  ending.set_host(host_);
  ending.set_pid(process.Sight(is_stopped_).pid());
  return ending;
}

void WitnessReporter::AddBulletin(const Group& job, double unix_seconds, v1::Report& report) const {
  v1::Report bulletin;
  for (const Process* process : job) {
    // A process that is stopped has not heard the root's latest word.
    if (process->wrapper || process->concluded || process->Sight(is_stopped_).stopped()) continue;
    if (proto::EndOf(process->check_in.bulletin()) > proto::EndOf(bulletin)) {
      bulletin = process->check_in.bulletin();
    }
  }
  if (bulletin.state().empty()) return;
  history::BringUpToDate(bulletin, unix_seconds);
  report.set_stuck_seconds(bulletin.stuck_seconds());
  if (proto::HasEnded(report)) {
    if (bulletin.state() == proto::state::kStuck) *report.mutable_stall() = bulletin.findings();
  } else if (report.findings().empty()) {
    report.set_state(bulletin.state());
    *report.mutable_findings() = bulletin.findings();
    report.set_waiting(bulletin.waiting());
    *report.mutable_waiting_hosts() = bulletin.waiting_hosts();
    *report.mutable_not_checked() = bulletin.not_checked();
  }
}

v1::Record WitnessReporter::Describe(const Group& job, Instant horizon, Instant now) const {
  // Pick one entry for each rank: the rank's own while it lives, and afterwards its wrapper's,
  // which knows the exit status.
  std::map<uint32_t, const Process*> speakers;
  const auto weight = [](const Process* p) {
    return p->ended ? int{p->wrapper} : 3 - int{p->wrapper};
  };
  const Process* lead = job.front();
  for (const Process* process : job) {
    if (process->concluded || process->left.value_or(horizon) < horizon) continue;
    const Process*& speaker = speakers[process->check_in.rank()];
    if (speaker == nullptr || weight(process) >= weight(speaker)) speaker = process;
    if (!process->wrapper || lead->wrapper) lead = process;
  }
  Suspects exited;
  Suspects stopped;
  Suspects dialing;
  Suspects absent;
  uint32_t joined = 0;
  bool running = false;
  v1::Record record = Header(*lead, horizon, now);
  v1::Report& report = *record.mutable_report();
  for (const auto& [rank, process] : speakers) {
    const Sighting sighting = process->Sight(is_stopped_);
    const std::string who = absl::StrCat("rank ", rank, " (pid ", sighting.pid(), ") ");
    joined += process->check_in.state() == Sighting::JOINED ? 1 : 0;
    running = running || process->check_in.running();
    if (process->ended) {
      if (process->check_in.success()) continue;
      exited.Add(rank, who + sighting.detail());
      history::AddEnding(EndingOf(*process), *report.mutable_endings());
    } else if (sighting.stopped()) {
      stopped.Add(rank, who + "is stopped by a signal or a debugger");
    } else if (process->wrapper) {
      absent.Add(rank, who + "is running, and has not called init");
    } else if (sighting.state() == Sighting::DIALING && !sighting.detail().empty()) {
      dialing.Add(rank, sighting.detail());
    }
  }

  report.set_joined(running ? report.world_size() : joined);
  report.set_state(running ? proto::state::kRunning : proto::state::kJoining);
  if (running && !stopped.ranks.empty()) report.set_state(proto::state::kStuck);
  if (!exited.ranks.empty()) report.set_state(proto::state::kFailed);

  if (report.state() == proto::state::kRunning) {
    report.add_not_checked(
        "other libraries' collectives, such as NCCL's and Gloo's (MUSTER_OBSERVE=1 shows them)");
  }

  exited.AddTo(report, proto::Cause::kExited, host_);
  stopped.AddTo(report, proto::Cause::kStopped, host_);
  if (!running && !dialing.ranks.empty()) {
    // These ranks only wait: the suspect is the root.
    *report.add_findings() =
        proto::MakeFinding(proto::Cause::kRootUnreachable, {}, proto::confidence::kObserved,
                           dialing.detail, AdviceFor(proto::Cause::kRootUnreachable));
    report.set_waiting(proto::RankSet::Of(dialing.ranks).ToString());
    report.add_waiting_hosts(host_);
  }
  if (!running) absent.AddTo(report, proto::Cause::kNotJoining, host_);
  if (report.endings_size() > 1 && std::cmp_equal(exited.ranks.size(), speakers.size()) &&
      std::ranges::none_of(report.endings(), history::IsKnown)) {
    // This is also how a cancel looks from one host.
    report.mutable_findings(0)->set_follows_job(true);
  }
  AddBulletin(job, calendar_.UnixSeconds(now), report);
  history::PutFirstCauseFirst(report);
  return record;
}

v1::Record WitnessReporter::DescribeFailure(const Process& wrapper) const {
  v1::Record record = Header(wrapper, wrapper.since, wrapper.left.value_or(wrapper.since));
  v1::Report& report = *record.mutable_report();
  report.set_state(proto::state::kFailed);
  *report.add_endings() = EndingOf(wrapper);
  history::PutFirstCauseFirst(report);
  return record;
}

}  // namespace muster::agent
