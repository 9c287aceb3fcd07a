#include "client/cli/query/root_finder.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "client/cli/query/exchange.h"
#include "client/cli/query/own_jobs.h"
#include "client/cli/query/slurm_steps.h"
#include "proto/archive/identity.h"
#include "proto/journal/door.h"
#include "proto/report/finding.h"

namespace muster::cli {

absl::StatusOr<v1::Answer> RootFinder::Ask(v1::Query query) {
  *query.mutable_identity() = search_.identity;
  if (std::optional<v1::Answer> answer = AskDeputy(query)) {
    caveat_ = "the job's root is dead or silent; this is from its deputy";
    return *std::move(answer);
  }
  if (search_.by_address()) return AskByAddress(std::move(query));
  const auto ask_desk = [&](const RootJob& job) {
    Narrow(query, job.summary);
    return Exchange({.host = job.desk}, {}, query, search_.timeout);
  };
  // The daemon's newest job may be another user's, so this user's live one comes first.
  RootJobSearch own;
  if (!search_.settings.root) own = FindRootJobs(search_.identity, search_.timeout);
  if (!own.found.empty() && !proto::HasEnded(own.found[0].summary)) return ask_desk(own.found[0]);
  absl::StatusOr<v1::Answer> answer = AskByAddress(query);
  if (!IsUnfound(answer.status())) return answer;
  if (search_.settings.root) own = FindRootJobs(search_.identity, search_.timeout);
  if (!own.found.empty()) return ask_desk(own.found[0]);
  if (own.unanswered == 0) return answer;
  return Prefixed("a root of yours on this host does not answer, and its job may be suspended",
                  answer.status());
}

std::optional<v1::Answer> RootFinder::AskDeputy(v1::Query query) const {
  v1::Query jobs = MakeQuery(v1::Query::JOBS);
  *jobs.mutable_identity() = search_.identity;
  for (const std::string& address : journal::ListDeputies(config::ReadEnvironment())) {
    const absl::StatusOr<config::RootAddress> deputy = config::ParseRoot(address);
    const absl::StatusOr<v1::Answer> known =
        deputy.ok() ? AskRoot(search_, *deputy, jobs) : deputy.status();
    if (!known.ok() || known->reports().empty()) continue;
    if (search_.by_address() && !SameRoot(*search_.settings.root, known->reports(0).lost_root()))
      continue;
    Narrow(query, known->reports(0));
    if (absl::StatusOr<v1::Answer> answer = AskRoot(search_, *deputy, query); answer.ok())
      return *std::move(answer);
  }
  return std::nullopt;
}

absl::StatusOr<v1::Answer> RootFinder::AskByAddress(v1::Query query) {
  absl::StatusOr<v1::Answer> answer =
      search_.settings.root ? RootFirst(*search_.settings.root, query) : DaemonFirst(query);
  if (!IsUnfound(answer.status()) || search_.root_was_named) return answer;
  const std::string job =
      search_.names_job() ? search_.identity.job() : config::ReadEnvironment()["SLURM_JOB_ID"];
  for (const SlurmStep& step : RunningSlurmSteps(job, search_.timeout)) {
    if (!search_.identity.step().empty() && search_.identity.step() != step.id) continue;
    if (absl::StatusOr<v1::Answer> found = AskRoot(search_, step.root, query); found.ok())
      return found;
  }
  return answer;
}

absl::StatusOr<v1::Answer> RootFinder::RootFirst(const config::RootAddress& root, v1::Query query) {
  absl::StatusOr<v1::Answer> answer = AskRoot(search_, root, query);
  if (answer.ok() || absl::IsFailedPrecondition(answer.status())) return answer;
  const absl::Status root_error = answer.status();

  // The daemon knows of other roots' jobs too, and none of those may pass for the one asked about.
  const bool jobs = query.kind() == v1::Query::JOBS;
  const bool any_root = !search_.root_was_named && search_.names_job();
  absl::StatusOr<v1::Answer> known = AskDaemon(search_, MakeQuery(v1::Query::JOBS));
  if (!known.ok()) return root_error;
  auto& reports = *known->mutable_reports();
  reports.erase(std::remove_if(reports.begin(), reports.end(),
                               [&](const v1::Report& report) {
                                 return !archive::Matches(search_.identity, report) ||
                                        !(any_root || SameRoot(root, report.root()));
                               }),
                reports.end());
  if (reports.empty()) return root_error;
  if (jobs) return StandIn(*std::move(known), root_error);
  Narrow(query, reports[0]);
  if (!SameRoot(root, reports[0].root())) return DaemonFirst(std::move(query));
  answer = AskDaemon(search_, query);
  if (!answer.ok()) return root_error;
  const bool hosted_here = query.kind() != v1::Query::REPORT || answer->message().empty();
  return hosted_here ? answer : StandIn(*std::move(answer), root_error);
}

absl::StatusOr<v1::Answer> RootFinder::DaemonFirst(v1::Query query) {
  absl::StatusOr<v1::Answer> answer = AskDaemon(search_, query);
  if (absl::IsUnavailable(answer.status())) {
    return absl::UnavailableError(
        absl::StrCat(answer.status().message(),
                     "; no such job of yours is known on this host: name its root with --root, "
                     "--root-info or MUSTER_ROOT, or start a PyTorch job with MUSTER_OBSERVE=1"));
  }
  absl::StatusOr<v1::Answer> record = answer;
  if (query.kind() == v1::Query::REPORT) {
    // A daemon adds a message to a report that it did not make as the job's root.
    if (!answer.ok() || answer->message().empty()) return answer;
    if (answer->reports(0).state() == proto::state::kFinished) return answer;
  } else {
    if (!absl::IsNotFound(answer.status())) return answer;
    v1::Query about = MakeQuery(v1::Query::REPORT);
    *about.mutable_identity() = query.identity();
    record = AskDaemon(search_, about);
    if (!record.ok()) return record;
  }

  const v1::Report& report = record->reports(0);
  const absl::StatusOr<config::RootAddress> root = config::ParseRoot(report.root());
  Narrow(query, report);
  const absl::StatusOr<v1::Answer> fresh =
      root.ok() ? AskRoot(search_, *root, query)
                : absl::UnavailableError("the job's root is not known");
  if (fresh.ok() || !answer.ok()) return fresh;
  return StandIn(*std::move(answer), fresh.status());
}

absl::StatusOr<v1::Answer> RootFinder::StandIn(v1::Answer answer, const absl::Status& root_error) {
  caveat_ = absl::StrCat(root_error.message(), "; this is what the local musterd has");
  return answer;
}

}  // namespace muster::cli
