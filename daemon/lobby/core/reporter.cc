#include "daemon/lobby/core/reporter.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"
#include "config/hosts.h"
#include "daemon/lobby/core/seating.h"
#include "proto/history/chronicle.h"
#include "proto/report/finding.h"
#include "proto/report/nodes_init.h"
#include "proto/report/text.h"
#include "proto/wire/timeouts.h"

namespace muster::lobby {
namespace {

using proto::Cause;
using Hosts = std::set<std::string>;

// The finding names no rank, because a node may have many.
v1::Finding About(const Hosts& hosts, Cause cause, const char* confidence,
                  const std::string& detail, const char* advice) {
  v1::Finding finding = proto::MakeFinding(cause, {}, confidence, detail, advice);
  for (const std::string& host : hosts) finding.add_hosts(host);
  return finding;
}

v1::Finding ExplainFirstWait(const Reporter& lobby, size_t waiting) {
  Hosts present;
  Hosts short_names;
  for (const auto& [connection, guest] : lobby.guests.all()) {
    present.insert(guest.who.host);
    short_names.insert(config::ShortName(guest.who.host));
  }
  config::HostList list;
  list.Add(lobby.policy.expected_hosts()).IgnoreError();
  Hosts missing;
  Hosts expected;
  for (const config::HostRun& run :
       std::move(list).Finish().value_or(std::vector<config::HostRun>())) {
    expected.insert(config::ShortName(run.host));
    if (!short_names.contains(config::ShortName(run.host)))
      missing.insert(proto::Printable(run.host));
  }
  // A list that lacks a host which has come may spell the others differently too.
  if (!std::ranges::includes(expected, short_names)) missing.clear();
  const uint32_t least = lobby.policy.min_size();
  v1::Finding finding = About(
      missing, Cause::kNeverConnected, proto::confidence::kObserved,
      waiting < least
          ? absl::StrCat(waiting, " of the ", least, " nodes that the first round needs have come")
          : absl::StrCat(waiting, " of up to ", lobby.policy.max_size(),
                         " nodes have come; the first round starts ",
                         proto::FormatDuration(BoundedDuration(lobby.policy.last_call_ms())),
                         " after the last arrival"),
      missing.empty() ? "start the other nodes with the same endpoint and job; with MUSTER_HOSTS, "
                        "this report names them"
                      : "check that the job was started there, with the same endpoint and job");
  proto::AddEvidence(finding, "present", proto::CompressHosts({present.begin(), present.end()}));
  return finding;
}

void ExplainWait(const Reporter& lobby, size_t waiting, v1::Report& report) {
  Hosts absent;
  Hosts busy;
  Hosts lost;
  const Round& round = lobby.round;
  for (uint32_t seat = 0; seat < lobby.members.all().size(); ++seat) {
    const Members::Member& member = lobby.members.all()[seat];
    const Instant heard = member.guest == nullptr ? member.heard : member.guest->heard;
    if (round.lost().contains(seat)) {
      lost.insert(member.who.host);
    } else if (!member.dead() && lobby.now.awake - heard >= timeouts::kSilence) {
      absent.insert(member.who.host);
    } else if (round.over() && seat < round.lineup().size() && !round.Waits(seat)) {
      busy.insert(member.who.host);
    }
  }
  const bool quorum = lobby.members.quorum();
  if (!quorum) {
    // This side of a partition may be the one that is cut off.
    *report.add_findings() = About(
        absent, Cause::kSilent, proto::confidence::kUnknown,
        absl::StrCat("no majority of round ", round.lineup().round(),
                     " is in reach, so this side does not go on; the others may have",
                     absent.empty() ? "" : ". Out of reach: ",
                     proto::CompressHosts({absent.begin(), absent.end()})),
        "look at the network between these hosts and the lobby's, and run `muster why` on them");
  } else if (!absent.empty()) {
    *report.add_findings() = About(
        absent, Cause::kSilent, proto::confidence::kLikely,
        absl::StrCat("the lobby has not heard from there; the job goes on without a node that "
                     "is silent for ",
                     proto::FormatDuration(Times(lobby.policy).silence)),
        "look at that host, or end its node so that the job goes on at once");
  }
  if (!round.over()) return;
  if (quorum && waiting + busy.size() < lobby.policy.min_size() && !lost.empty()) {
    const bool died = round.end().why() == why::kExited || round.end().why() == why::kLeft;
    *report.add_findings() =
        About(lost, died ? Cause::kExited : Cause::kSilent, proto::confidence::kObserved,
              absl::StrCat(round.end().reason(), "; ", waiting, " of the ", lobby.policy.min_size(),
                           " nodes that the next round needs are waiting"),
              "start another node with the same endpoint and job");
  }
  if (!busy.empty() && lobby.now.awake - round.over_since() >= timeouts::kStuck) {
    *report.add_findings() =
        About(busy, Cause::kStraggler, proto::confidence::kUnknown,
              absl::StrCat("round ", round.lineup().round(), " is over, because ",
                           round.end().reason(), "; these nodes have not asked for the next"),
              "wait for them to stop their work; torchrun gives its workers 30 s");
  }
}

}  // namespace

v1::Report Reporter::Report() const {
  const v1::Lineup& lineup = round.lineup();
  const v1::History& history = lineup.history();
  const std::vector<const Guest*> spares = round.Spares();
  v1::Report report;
  report.set_job(policy.job());
  report.set_init(proto::kRoundsInit);
  report.set_source(proto::source::kRoot);
  report.set_root(address);
  report.set_started_unix_seconds(history.started_unix_seconds());
  report.set_run(history::RunName(history.started_unix_seconds()));
  report.set_elapsed_seconds(now.unix_seconds - history.started_unix_seconds());
  *report.mutable_rounds() = history.rounds();
  for (const v1::History::Blame& blame : history.blames()) {
    if (IsBenched(history, blame.host())) report.add_benched(blame.host());
  }
  size_t waiting = spares.size();
  if (lineup.size() == 0) {
    report.set_state(proto::state::kJoining);
    report.set_world_size(policy.max_size());
    report.set_joined(waiting);
    report.set_timeout_seconds(static_cast<double>(policy.timeout_ms()) / 1000);
    *report.add_findings() = ExplainFirstWait(*this, waiting);
    return report;
  }
  Hosts hosts;
  for (uint32_t seat = 0; seat < lineup.size(); ++seat) {
    hosts.insert(members.all()[seat].who.host);
    waiting += static_cast<size_t>(!round.lost().contains(seat) && round.Waits(seat));
  }
  for (const std::string& host : hosts) report.add_hosts(host);
  for (const Guest* spare : spares) report.add_spares(spare->who.host);
  report.set_world_size(lineup.size());
  report.set_joined(lineup.size() - round.lost().size());
  ExplainWait(*this, waiting, report);
  report.set_state(round.over()                ? proto::state::kJoining
                   : report.findings().empty() ? proto::state::kRunning
                                               : proto::state::kStuck);
  return report;
}

}  // namespace muster::lobby
