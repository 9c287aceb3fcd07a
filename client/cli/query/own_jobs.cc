#include "client/cli/query/own_jobs.h"

#include <algorithm>
#include <tuple>

#include "config/observing.h"
#include "proto/archive/identity.h"
#include "proto/archive/user_folder.h"
#include "proto/history/accounts.h"
#include "proto/journal/door.h"
#include "proto/net/one_shot_query.h"
#include "proto/report/nodes_init.h"

namespace muster::cli {
namespace {

namespace state = proto::state;

// The answer is empty if the desk gives none. A desk that takes its time over that is counted in
// `unanswered`; one whose process has just ended refuses at once.
v1::Answer AskForJobs(const std::string& desk, const v1::Identity& identity,
                      std::chrono::milliseconds timeout, int& unanswered) {
  v1::Frame frame;
  frame.mutable_query()->set_kind(v1::Query::JOBS);
  *frame.mutable_query()->mutable_identity() = identity;
  const auto asked = net::Clock::now();
  const absl::StatusOr<v1::Answer> answer = net::Ask({.host = desk}, {}, frame, timeout);
  if (!answer.ok() && net::Clock::now() - asked > timeout / 2) ++unanswered;
  return answer.value_or(v1::Answer());
}

// The lowest comes first. Once a job's nodes are all there, its workers have more to tell.
int Precedence(const LiveObserver& observer) {
  const std::string& its_state = observer.summary.state();
  if (observer.summary.init() == proto::kNodesInit) return its_state == state::kJoining ? 1 : 4;
  if (!observer.sees_calls) return 3;
  return its_state == state::kStuck || its_state == state::kFailed ? 0 : 2;
}

}  // namespace

ObserverSearch FindObservers(const v1::Identity& identity, std::chrono::milliseconds timeout) {
  ObserverSearch search;
  for (const std::string& desk : journal::ListDesks(config::ReadEnvironment()).observers) {
    const v1::Answer answer = AskForJobs(desk, identity, timeout, search.unanswered);
    if (!answer.reports().empty()) {
      search.found.push_back({desk, answer.reports(0), answer.observed()});
    }
  }
  std::ranges::sort(search.found, {}, [](const LiveObserver& observer) {
    return std::pair(Precedence(observer), observer.summary.elapsed_seconds());
  });
  return search;
}

RootJobSearch FindRootJobs(const v1::Identity& identity, std::chrono::milliseconds timeout) {
  RootJobSearch search;
  for (const std::string& desk : journal::ListDesks(config::ReadEnvironment()).roots) {
    const v1::Answer answer = AskForJobs(desk, identity, timeout, search.unanswered);
    for (const v1::Report& report : answer.reports()) search.found.push_back({desk, report});
  }
  std::ranges::sort(search.found, {}, [](const RootJob& job) {
    return std::tuple(job.summary.state() != state::kStuck, proto::HasEnded(job.summary),
                      -job.summary.started_unix_seconds());
  });
  return search;
}

std::vector<RootJob> FindElasticJobs(const std::string& job, const std::string& endpoint,
                                     std::chrono::milliseconds timeout) {
  v1::Frame frame;
  v1::Query& query = *frame.mutable_query();
  query.set_kind(v1::Query::JOBS);
  query.mutable_identity()->set_job(job);
  query.mutable_identity()->set_init(proto::kRoundsInit);
  query.set_root(endpoint);
  std::vector<RootJob> jobs;
  for (const std::string& desk : journal::ListDesks(config::ReadEnvironment()).nodes) {
    const v1::Answer answer = net::Ask({.host = desk}, {}, frame, timeout).value_or(v1::Answer());
    if (answer.reports().empty() || proto::HasEnded(answer.reports(0))) continue;
    // A host may have many nodes of one job.
    const auto is_known = [&](const RootJob& known) {
      return known.summary.run() == answer.reports(0).run();
    };
    if (std::ranges::none_of(jobs, is_known)) jobs.push_back({desk, answer.reports(0)});
  }
  std::ranges::sort(jobs, {},
                    [](const RootJob& each) { return -each.summary.started_unix_seconds(); });
  return jobs;
}

std::list<v1::Record> FindStoredAccounts(const v1::Identity& identity) {
  const config::Variables environment = config::ReadEnvironment();
  journal::Desks desks = journal::ListDesks(environment);
  desks.roots.merge(desks.observers);
  desks.roots.merge(desks.nodes);
  std::list<v1::Record> accounts =
      archive::ReadFolder(config::UserFolder(environment), desks.roots);
  accounts.remove_if(
      [&](const v1::Record& account) { return !archive::MayMatch(identity, account.report()); });
  return accounts;
}

std::optional<v1::Report> FindStoredLobby(const v1::Report& report) {
  if (!proto::HasEnded(report)) return std::nullopt;
  if (report.init() == proto::kRoundsInit) return report;
  v1::Identity identity;
  identity.set_job(report.job());
  std::optional<v1::Report> latest;
  for (const v1::Record& account : history::Reconcile(FindStoredAccounts(identity))) {
    const v1::Report& lobby = account.report();
    // A lobby that was killed has stored nothing since its last round started.
    const bool covers = !lobby.rounds().empty() &&
                        lobby.started_unix_seconds() <= report.started_unix_seconds() &&
                        (report.started_unix_seconds() <= proto::EndOf(lobby) ||
                         lobby.rounds().rbegin()->number() == report.attempt());
    if (covers && proto::HasEnded(lobby) &&
        (!latest || proto::EndOf(*latest) < proto::EndOf(lobby)))
      latest = lobby;
  }
  return latest;
}

bool ObserverKnowsBetter(const v1::Answer& observed, const v1::Answer& other) {
  const v1::Report& ours = observed.reports(0);
  const v1::Report& theirs = other.reports(0);
  if (!observed.observed()) return proto::HasEnded(theirs) && theirs.job() != ours.job();
  // A daemon adds a message to a report that it did not make as the job's root.
  const bool hearsay = !other.message().empty() && theirs.state() != state::kStuck;
  return hearsay || theirs.source() == proto::source::kObserver ||
         (proto::HasEnded(theirs) && !history::SameRun(ours, theirs)) ||
         history::ObserverKnowsBetter(ours, theirs);
}

}  // namespace muster::cli
