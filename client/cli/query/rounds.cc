#include "client/cli/query/rounds.h"

#include "proto/report/finding.h"
#include "proto/report/nodes_init.h"

namespace muster::cli {
namespace {

bool IsOfLatestRound(const v1::Report& round, const v1::Report& lobby) {
  if (round.init() == proto::kRoundsInit || round.job() != lobby.job() || lobby.rounds().empty())
    return false;
  // Hosts' clocks may differ by a little.
  constexpr double kSkewSeconds = 1;
  return round.source() == proto::source::kRoot
             ? round.attempt() == lobby.rounds().rbegin()->number()
             : round.started_unix_seconds() + kSkewSeconds >=
                   lobby.rounds().rbegin()->started_unix_seconds();
}

// The lobby knows that a node has left, and the round's report may know which exception made it.
void AddException(const v1::Report& round, v1::Report& lobby) {
  if (lobby.state() != proto::state::kJoining || lobby.findings().empty() ||
      round.findings().empty())
    return;
  const v1::Finding& first = round.findings(0);
  if (proto::HasCause(first, proto::Cause::kExited) && first.follows_job())
    *lobby.add_findings() = first;
}

bool TellsMore(const v1::Report& round, const v1::Report& lobby) {
  // When a script fails on every node, the lobby knows only that the nodes have gone.
  if (lobby.state() == proto::state::kFailed) return round.state() == proto::state::kFailed;
  return lobby.state() == proto::state::kRunning && !proto::HasEnded(round);
}

}  // namespace

v1::Answer CombineWithLobby(v1::Answer of_round, const v1::Report& lobby) {
  const bool is_latest = !of_round.reports().empty() && IsOfLatestRound(of_round.reports(0), lobby);
  if (!is_latest || !TellsMore(of_round.reports(0), lobby)) {
    v1::Answer answer;
    *answer.add_reports() = lobby;
    if (is_latest) AddException(of_round.reports(0), *answer.mutable_reports(0));
    return answer;
  }
  v1::Report& report = *of_round.mutable_reports(0);
  *report.mutable_rounds() = lobby.rounds();
  *report.mutable_spares() = lobby.spares();
  *report.mutable_benched() = lobby.benched();
  for (const v1::Finding& finding : lobby.findings()) {
    (*report.add_findings() = finding).set_consequence(true);
  }
  return of_round;
}

}  // namespace muster::cli
