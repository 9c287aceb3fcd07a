#include "client/cli/query/finder.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "client/cli/query/rounds.h"
#include "client/cli/query/slurm_steps.h"
#include "config/file.h"
#include "proto/archive/identity.h"
#include "proto/archive/record.h"
#include "proto/history/accounts.h"
#include "proto/journal/door.h"
#include "proto/net/one_shot_query.h"
#include "proto/net/root_info.h"
#include "proto/report/finding.h"
#include "proto/report/nodes_init.h"
#include "proto/report/text.h"

namespace muster::cli {
namespace {

absl::StatusOr<net::RootInfo> ReadRootInfo(const std::string& path) {
  const absl::StatusOr<std::string> bytes = config::ReadFile(path, net::RootInfo::kBytes);
  if (!bytes.ok()) return absl::InvalidArgumentError(bytes.status().message());
  return net::DecodeRootInfo(*bytes);
}

bool SameRoot(const config::RootAddress& root, const std::string& text) {
  const absl::StatusOr<config::RootAddress> other = config::ParseRoot(text);
  return other.ok() && other->host == root.host &&
         std::ranges::find_first_of(root.ports, other->ports) != root.ports.end();
}

// Unavailable means that nobody answered.
absl::StatusOr<v1::Answer> Exchange(const net::Target& target, const net::Credentials& credentials,
                                    const v1::Query& query, std::chrono::milliseconds timeout) {
  v1::Frame frame;
  *frame.mutable_query() = query;
  absl::StatusOr<v1::Answer> answer = net::Ask(target, credentials, frame, timeout);
  constexpr char kHint[] =
      " (the job's secret comes from MUSTER_TOKEN, MUSTER_TOKEN_FILE or --root-info)";
  if (absl::IsUnauthenticated(answer.status())) {
    return absl::PermissionDeniedError(absl::StrCat(answer.status().message(), kHint));
  }
  if (!answer.ok()) return absl::UnavailableError(answer.status().message());
  switch (answer->error()) {
    case v1::Answer::NONE:
      break;
    case v1::Answer::NOT_FOUND:
      return absl::NotFoundError(answer->message());
    case v1::Answer::DENIED:
      return absl::PermissionDeniedError(answer->message() + kHint);
    default:
      return absl::FailedPreconditionError(answer->message());
  }
  if (query.kind() == v1::Query::REPORT && answer->reports().empty()) {
    return absl::DataLossError(target.host + " answered without a report");
  }
  return answer;
}

// To the report's run. Which of its inits matters is best known to whoever is asked next.
void Narrow(v1::Query& query, const v1::Report& report) {
  const v1::Identity asked = query.identity();
  *query.mutable_identity() = archive::IdentityOf(report);
  query.mutable_identity()->set_init(asked.init());
  query.mutable_identity()->set_run(asked.run());
}

// The first run that matches, or for one who names no init, the first failure among its inits.
const v1::Record* Choose(const std::list<v1::Record>& runs, const v1::Identity& identity) {
  const auto found = std::ranges::find_if(
      runs, [&](const v1::Record& run) { return archive::Matches(identity, run.report()); });
  if (found == runs.end()) return nullptr;
  const bool any_init = identity.init().empty() && identity.run().empty();
  return any_init ? &archive::FirstFailure(*found, runs) : &*found;
}

v1::Answer AnswerOf(const v1::Record& run) {
  v1::Answer answer;
  *answer.add_reports() = run.report();
  *answer.mutable_picture() = run.picture();
  return answer;
}

v1::Answer ListOf(const std::list<v1::Record>& runs, const v1::Identity& identity) {
  v1::Answer answer;
  for (const v1::Record& run : runs) {
    if (archive::Matches(identity, run.report()))
      (*answer.add_reports() = run.report()).clear_timeline();
  }
  return answer;
}

bool IsUnfound(const absl::Status& status) {
  return absl::IsUnavailable(status) || absl::IsNotFound(status);
}

absl::Status Prefixed(absl::string_view prefix, const absl::Status& status) {
  return {status.code(), absl::StrCat(prefix, ": ", status.message())};
}

}  // namespace

std::vector<Option> JobFlags::RootOptions() {
  return {
      {"--root", "HOST:PORT", "Ask this root, or this daemon (musterd://HOST)", &root},
      {"--root-info", "FILE", "Ask the root whose muster_root_info is in this file", &root_info},
      {"--timeout", "TIME", "How long to wait for each answer (3s)", &timeout},
      {"--json", "", "Print JSON", &json},
  };
}

std::vector<Option> JobFlags::JobOptions() {
  std::vector<Option> options = RootOptions();
  options.insert(
      options.end(),
      {{"JOB", "", "The job's name (the environment's, else the newest)", &job},
       {"--step", "STEP", "The launcher's step (the newest)", &step},
       {"--attempt", "N", "The attempt (the newest)", &attempt, {}, 1},
       {"--init", "NAME", "The init's name or number (one in trouble, else the newest)", &init},
       {"--run", "RUN", "One run of that name, as `muster jobs --json` gives it (the newest)",
        &run}});
  return options;
}

absl::StatusOr<Finder> Finder::Create(const JobFlags& flags) {
  if (std::ranges::count(std::array{flags.root, flags.root_info, flags.state_dir}, "") < 2) {
    return absl::InvalidArgumentError("give only one of --root, --root-info and --state-dir");
  }
  absl::StatusOr<config::Settings> settings = config::LoadSettings({}, config::ReadEnvironment());
  if (!settings.ok()) return settings.status();
  Finder finder;
  finder.settings_ = *std::move(settings);
  finder.credentials_ = net::Credentials(finder.settings_.token);
  finder.state_dir_ = flags.state_dir;
  finder.timeout_ = flags.timeout;
  finder.root_was_named_ = !flags.root.empty() || !flags.root_info.empty();
  if (!flags.root.empty()) {
    absl::StatusOr<config::RootAddress> root = config::ParseRoot(flags.root);
    if (!root.ok()) return Prefixed("--root", root.status());
    finder.settings_.root = *std::move(root);
  } else if (!flags.root_info.empty()) {
    const absl::StatusOr<net::RootInfo> info = ReadRootInfo(flags.root_info);
    if (!info.ok()) return Prefixed("--root-info " + flags.root_info, info.status());
    finder.settings_.root = {.host = info->address.host, .ports = {info->address.port}};
    finder.credentials_ = net::Credentials(info->secret);
  }
  const bool from_environment = flags.job.empty() && !finder.root_was_named_;
  // Ranks escape their names in the same way.
  finder.identity_.set_job(proto::Printable(from_environment ? finder.settings_.job : flags.job));
  finder.identity_.set_step(proto::Printable(flags.step));
  finder.identity_.set_attempt(static_cast<uint32_t>(flags.attempt));
  finder.identity_.set_init(proto::Printable(flags.init));
  finder.identity_.set_run(proto::Printable(flags.run));
  finder.observed_identity_ = finder.identity_;
  return finder;
}

void Finder::Pin(const v1::Report& report) {
  // An elastic job is followed from round to round.
  if (!report.rounds().empty() || report.init() == proto::kRoundsInit) {
    NameJob(report.job());
    return;
  }
  // A job's workers are observed only after its nodes, and its own init, have formed.
  if (report.init().empty()) observed_identity_ = archive::IdentityOf(report);
  if (report.init() != proto::kNodesInit) identity_ = archive::IdentityOf(report);
}

std::vector<LiveObserver> Finder::Observers() const {
  if (root_was_named_) return {};
  return FindObservers(observed_identity_, timeout_).found;
}

void Finder::NameJob(const std::string& job) {
  identity_.set_job(job);
  observed_identity_.set_job(job);
}

absl::StatusOr<v1::Answer> Finder::Ask(v1::Query query) {
  caveat_.clear();
  if (!state_dir_.empty()) return FromRecords(query.kind());
  const bool reports = query.kind() == v1::Query::REPORT;
  const std::optional<RootJob> elastic =
      reports || query.kind() == v1::Query::ABORT ? FindElasticJob() : std::nullopt;
  if (elastic && reports) return AskAboutRound(std::move(query), elastic->summary);
  // An abort of the workers alone would only start another round.
  if (elastic) {
    *query.mutable_identity() = archive::IdentityOf(elastic->summary);
    return Exchange({.host = elastic->desk}, {}, query, timeout_);
  }
  absl::StatusOr<v1::Answer> answer = AskWithHistory(query);
  const std::optional<v1::Report> lobby = reports && answer.ok() && MeansWholeJob()
                                              ? FindStoredLobby(answer->reports(0))
                                              : std::nullopt;
  return lobby ? AskAboutRound(std::move(query), *lobby) : answer;
}

bool Finder::MeansWholeJob() const {
  return identity_.attempt() == 0 && identity_.step().empty() && identity_.run().empty() &&
         (identity_.init().empty() || identity_.init() == proto::kRoundsInit);
}

std::optional<RootJob> Finder::FindElasticJob() const {
  if (!MeansWholeJob()) return std::nullopt;
  const bool by_address = settings_.root && (root_was_named_ || !names_job());
  std::vector<RootJob> jobs =
      FindElasticJobs(identity_.job(), by_address ? ToString(*settings_.root) : "", timeout_);
  return jobs.empty() ? std::nullopt : std::optional(std::move(jobs[0]));
}

v1::Answer Finder::AskAboutRound(v1::Query query, const v1::Report& lobby) const {
  if (lobby.rounds().empty() || identity_.init() == proto::kRoundsInit)
    return CombineWithLobby({}, lobby);
  Finder round = *this;
  round.root_was_named_ = false;
  round.settings_.root.reset();
  round.NameJob(lobby.job());
  round.identity_.set_attempt(lobby.rounds().rbegin()->number());
  return CombineWithLobby(round.AskWithHistory(std::move(query)).value_or(v1::Answer()), lobby);
}

absl::StatusOr<v1::Answer> Finder::AskWithHistory(v1::Query query) {
  absl::StatusOr<v1::Answer> answer = AskLive(query);
  return query.kind() == v1::Query::REPORT ? AddHistory(std::move(query), std::move(answer))
                                           : answer;
}

absl::StatusOr<v1::Answer> Finder::AskLive(v1::Query query) {
  const v1::Query::Kind kind = query.kind();
  if (kind == v1::Query::TABLE || kind == v1::Query::EXTEND) return AskRoots(std::move(query));
  v1::Identity identity = observed_identity_;
  if (root_was_named_) {
    // Only the observer of that root's job counts, and the root may itself be one.
    absl::StatusOr<v1::Answer> named = AskRoots(MakeQuery(v1::Query::JOBS));
    if (!named.ok() || named->observed() || named->reports().empty() || kind == v1::Query::JOBS) {
      return AskRoots(std::move(query));
    }
    if (identity.job().empty()) identity.set_job(named->reports(0).job());
  }
  const ObserverSearch search = FindObservers(identity, timeout_);
  absl::StatusOr<v1::Answer> answer = kind == v1::Query::JOBS ? ListJobs(search.found)
                                      : search.found.empty()
                                          ? AskUnobserved(std::move(query))
                                          : AskObserved(std::move(query), search.found[0]);
  if (search.unanswered == 0 || !search.found.empty()) return answer;
  constexpr char kFrozen[] = "an observer on this host does not answer: its job may be suspended";
  if (!answer.ok()) return absl::DeadlineExceededError(kFrozen);
  caveat_ = kFrozen;
  return answer;
}

absl::StatusOr<v1::Answer> Finder::ListJobs(const std::vector<LiveObserver>& observers) {
  v1::Query query = MakeQuery(v1::Query::JOBS);
  *query.mutable_identity() = identity_;
  absl::StatusOr<v1::Answer> others = AskByAddress(query);
  std::list<v1::Record> accounts;
  const auto add = [&](const v1::Report& report) {
    accounts.push_back(history::AccountOf(report));
  };
  for (const LiveObserver& observer : observers) {
    const bool settled_nodes = observer.summary.init() == proto::kNodesInit &&
                               observer.summary.state() != proto::state::kJoining;
    if (observer.sees_calls && !settled_nodes) add(observer.summary);
  }
  for (const RootJob& job : FindRootJobs(identity_, timeout_)) add(job.summary);
  for (const RootJob& job : FindElasticJobs(identity_.job(), "", timeout_)) add(job.summary);
  if (others.ok()) std::ranges::for_each(others->reports(), add);
  std::list<v1::Record> stored = FindStoredAccounts(identity_);
  // A live run in the folder is another host's, and the last word of it may be minutes old.
  stored.remove_if([&](const v1::Record& account) {
    return !proto::HasEnded(account.report()) &&
           std::ranges::any_of(accounts, [&](const v1::Record& fresh) {
             return history::SameRun(fresh.report(), account.report());
           });
  });
  accounts.splice(accounts.end(), stored);
  v1::Answer all = ListOf(history::Reconcile(std::move(accounts)), identity_);
  if (all.reports().empty()) return others;
  if (others.ok()) all.set_message(others->message());
  return all;
}

absl::StatusOr<v1::Answer> Finder::AskObserved(v1::Query query, const LiveObserver& observer) {
  const auto ask_observer = [&](v1::Query asked) {
    asked.clear_identity();
    // The observer may itself have to give up on another host's.
    return Exchange({.host = observer.desk}, {}, asked, 2 * timeout_);
  };
  if (query.kind() == v1::Query::STACKS) return ask_observer(query);
  if (query.kind() == v1::Query::ABORT) {
    if (!observer.sees_calls || observer.summary.init() == proto::kNodesInit)
      return AskRoots(query);
    return ask_observer(query);
  }
  absl::StatusOr<v1::Answer> observed = ask_observer(query);
  absl::StatusOr<v1::Answer> other = AskRoots(query);
  if (!observed.ok() || (other.ok() && !other->reports().empty() && !observed->reports().empty() &&
                         !ObserverKnowsBetter(*observed, *other))) {
    // An observer that has just ended has stored its report.
    return observed.ok() ? other : AskUnobserved(std::move(query));
  }
  caveat_.clear();
  return observed;
}

absl::StatusOr<v1::Answer> Finder::AskUnobserved(v1::Query query) {
  if (query.kind() == v1::Query::STACKS && !root_was_named_) {
    return absl::NotFoundError(
        "no such job is observed on this host: start it with MUSTER_OBSERVE=1 or `muster run`");
  }
  return AskRoots(std::move(query));
}

bool Finder::Means(const v1::Report& stored) const {
  if (root_was_named_ || proto::EndOf(stored) < history_from_) return false;
  if (!settings_.root) return true;
  // No other job's record, and no old word of a live job, may pass for a root that does not answer.
  return proto::HasEnded(stored) && (names_job() || SameRoot(*settings_.root, stored.root()) ||
                                     SameRoot(*settings_.root, stored.alias()));
}

absl::StatusOr<v1::Answer> Finder::AddHistory(v1::Query query, absl::StatusOr<v1::Answer> answer) {
  if (answer.ok() ? !proto::HasEnded(answer->reports(0)) : !IsUnfound(answer.status())) {
    return answer;
  }
  const auto is_answered = [&](const v1::Record& account) {
    return answer.ok() && history::SameRun(account.report(), answer->reports(0));
  };
  std::list<v1::Record> accounts = FindStoredAccounts(identity_);
  accounts.remove_if([&](const v1::Record& account) {
    if (answer.ok() && !proto::HasEnded(account.report())) return true;
    return !is_answered(account) && !Means(account.report());
  });
  if (answer.ok()) {
    accounts.push_back(history::AccountIn(*answer));
  }
  if (answer.ok() && answer->reports(0).state() == proto::state::kFailed) {
    Narrow(query, answer->reports(0));
    const absl::StatusOr<v1::Answer> known = AskDaemon(query);
    if (known.ok() && proto::HasEnded(known->reports(0)) &&
        is_answered(history::AccountIn(*known))) {
      accounts.push_back(history::AccountIn(*known));
    }
  }
  const std::list<v1::Record> runs = history::Reconcile(std::move(accounts));
  const v1::Record* run = Choose(runs, identity_);
  if (run == nullptr) return answer;
  if (!is_answered(*run)) {
    const double age = UnixNow() - static_cast<double>(run->unix_ms()) / 1000;
    caveat_ =
        absl::StrCat("the job stored this report ", proto::FormatSeconds(std::ceil(age)), " ago");
  }
  return AnswerOf(*run);
}

absl::StatusOr<v1::Answer> Finder::AskRoots(v1::Query query) {
  *query.mutable_identity() = identity_;
  if (std::optional<v1::Answer> answer = AskDeputy(query)) {
    caveat_ = "the job's root is dead or silent; this is from its deputy";
    return *std::move(answer);
  }
  if (root_was_named_ || (settings_.root && !names_job())) return AskByAddress(std::move(query));
  const auto ask_desk = [&](const RootJob& job) {
    Narrow(query, job.summary);
    return Exchange({.host = job.desk}, {}, query, timeout_);
  };
  // The daemon's newest job may be another user's, so this user's live one comes first.
  std::vector<RootJob> own;
  if (!settings_.root) own = FindRootJobs(identity_, timeout_);
  if (!own.empty() && !proto::HasEnded(own[0].summary)) return ask_desk(own[0]);
  absl::StatusOr<v1::Answer> answer = AskByAddress(query);
  if (!IsUnfound(answer.status())) return answer;
  if (settings_.root) own = FindRootJobs(identity_, timeout_);
  return own.empty() ? answer : ask_desk(own[0]);
}

std::optional<v1::Answer> Finder::AskDeputy(v1::Query query) const {
  const bool by_address = settings_.root && (root_was_named_ || !names_job());
  v1::Query jobs = MakeQuery(v1::Query::JOBS);
  *jobs.mutable_identity() = identity_;
  for (const std::string& address : journal::ListDeputies(config::ReadEnvironment())) {
    const absl::StatusOr<config::RootAddress> deputy = config::ParseRoot(address);
    const absl::StatusOr<v1::Answer> known = deputy.ok() ? AskRoot(*deputy, jobs) : deputy.status();
    if (!known.ok() || known->reports().empty()) continue;
    if (by_address && !SameRoot(*settings_.root, known->reports(0).lost_root())) continue;
    Narrow(query, known->reports(0));
    if (absl::StatusOr<v1::Answer> answer = AskRoot(*deputy, query); answer.ok())
      return *std::move(answer);
  }
  return std::nullopt;
}

absl::StatusOr<v1::Answer> Finder::AskByAddress(v1::Query query) {
  absl::StatusOr<v1::Answer> answer =
      settings_.root ? RootFirst(*settings_.root, query) : DaemonFirst(query);
  if (!IsUnfound(answer.status()) || root_was_named_) return answer;
  const std::string job = names_job() ? identity_.job() : config::ReadEnvironment()["SLURM_JOB_ID"];
  for (const SlurmStep& step : RunningSlurmSteps(job, timeout_)) {
    if (!identity_.step().empty() && identity_.step() != step.id) continue;
    if (absl::StatusOr<v1::Answer> found = AskRoot(step.root, query); found.ok()) return found;
  }
  return answer;
}

absl::StatusOr<v1::Answer> Finder::AskRoot(const config::RootAddress& root,
                                           const v1::Query& query) const {
  const auto deadline = net::Clock::now() + timeout_;
  absl::Status error;
  // Other jobs' roots may hold some of the ports, so an answer says more than a closed port.
  for (const uint16_t port : root.ports) {
    absl::StatusOr<v1::Answer> answer =
        Exchange({.host = root.host, .port = port}, credentials_, query, timeout_);
    if (answer.ok()) return answer;
    if (error.ok() || !absl::IsUnavailable(answer.status())) error = answer.status();
    if (net::Clock::now() + timeout_ / 2 > deadline) break;
  }
  return Prefixed("root " + config::ToString(root), error);
}

absl::StatusOr<v1::Answer> Finder::AskDaemon(const v1::Query& query) const {
  std::string errors;
  for (const std::string& path : settings_.daemon_sockets) {
    absl::StatusOr<v1::Answer> answer = Exchange({.host = path}, credentials_, query, timeout_);
    if (answer.ok()) return answer;
    if (!absl::IsUnavailable(answer.status())) return Prefixed("local musterd", answer.status());
    absl::StrAppend(&errors, errors.empty() ? "" : "; ", answer.status().message());
  }
  return absl::UnavailableError(
      absl::StrCat("no local musterd (", errors.empty() ? "MUSTER_DAEMON=none" : errors, ")"));
}

absl::StatusOr<v1::Answer> Finder::FromRecords(v1::Query::Kind kind) {
  const absl::StatusOr<archive::RecordScan> scan = archive::ReadRecords(state_dir_);
  if (!scan.ok()) return Prefixed("--state-dir", scan.status());
  if (!scan->unreadable.empty()) {
    caveat_ = absl::StrCat("passed over ", scan->unreadable.size(), " of the records, such as ",
                           scan->unreadable[0].file_name, ": ", scan->unreadable[0].why.message());
  }
  const std::list<v1::Record> runs = history::Reconcile(scan->records);
  if (kind == v1::Query::JOBS) return ListOf(runs, identity_);
  if (const v1::Record* run = Choose(runs, identity_)) return AnswerOf(*run);
  return absl::NotFoundError(
      absl::StrCat(state_dir_, " has no such report", caveat_.empty() ? "" : "; ", caveat_));
}

absl::StatusOr<v1::Answer> Finder::RootFirst(const config::RootAddress& root, v1::Query query) {
  absl::StatusOr<v1::Answer> answer = AskRoot(root, query);
  if (answer.ok() || absl::IsFailedPrecondition(answer.status())) return answer;
  const absl::Status root_error = answer.status();

  // The daemon knows of other roots' jobs too, and none of those may pass for the one asked about.
  const bool jobs = query.kind() == v1::Query::JOBS;
  const bool any_root = !root_was_named_ && names_job();
  absl::StatusOr<v1::Answer> known = AskDaemon(MakeQuery(v1::Query::JOBS));
  if (!known.ok()) return root_error;
  auto& reports = *known->mutable_reports();
  reports.erase(std::remove_if(reports.begin(), reports.end(),
                               [&](const v1::Report& report) {
                                 return !archive::Matches(identity_, report) ||
                                        !(any_root || SameRoot(root, report.root()));
                               }),
                reports.end());
  if (reports.empty()) return root_error;
  if (jobs) return StandIn(*std::move(known), root_error);
  Narrow(query, reports[0]);
  if (!SameRoot(root, reports[0].root())) return DaemonFirst(std::move(query));
  answer = AskDaemon(query);
  if (!answer.ok()) return root_error;
  const bool hosted_here = query.kind() != v1::Query::REPORT || answer->message().empty();
  return hosted_here ? answer : StandIn(*std::move(answer), root_error);
}

absl::StatusOr<v1::Answer> Finder::DaemonFirst(v1::Query query) {
  absl::StatusOr<v1::Answer> answer = AskDaemon(query);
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
    record = AskDaemon(about);
    if (!record.ok()) return record;
  }

  const v1::Report& report = record->reports(0);
  const absl::StatusOr<config::RootAddress> root = config::ParseRoot(report.root());
  Narrow(query, report);
  const absl::StatusOr<v1::Answer> fresh =
      root.ok() ? AskRoot(*root, query) : absl::UnavailableError("the job's root is not known");
  if (fresh.ok() || !answer.ok()) return fresh;
  return StandIn(*std::move(answer), fresh.status());
}

absl::StatusOr<v1::Answer> Finder::StandIn(v1::Answer answer, const absl::Status& root_error) {
  caveat_ = absl::StrCat(root_error.message(), "; this is what the local musterd has");
  return answer;
}

v1::Query MakeQuery(v1::Query::Kind kind) {
  v1::Query query;
  query.set_kind(kind);
  return query;
}

}  // namespace muster::cli
