#include "client/cli/query/finder.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "client/cli/query/rounds.h"
#include "proto/archive/identity.h"
#include "proto/archive/record.h"
#include "proto/history/accounts.h"
#include "proto/report/finding.h"
#include "proto/report/nodes_init.h"
#include "proto/report/text.h"

namespace muster::cli {
namespace {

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

}  // namespace

absl::StatusOr<Finder> Finder::Create(const JobFlags& flags) {
  absl::StatusOr<Search> search = ReadSearch(flags);
  if (!search.ok()) return search.status();
  return Finder(*std::move(search));
}

void Finder::Pin(const v1::Report& report) {
  // An elastic job is followed from round to round.
  if (!report.rounds().empty() || report.init() == proto::kRoundsInit) {
    NameJob(report.job());
    return;
  }
  // A job's workers are observed only after its nodes, and its own init, have formed.
  if (report.init().empty()) observed_identity_ = archive::IdentityOf(report);
  if (report.init() != proto::kNodesInit) search_.identity = archive::IdentityOf(report);
}

std::vector<LiveObserver> Finder::Observers() const {
  if (search_.root_was_named) return {};
  return FindObservers(observed_identity_, search_.timeout).found;
}

void Finder::NameJob(const std::string& job) {
  search_.identity.set_job(job);
  observed_identity_.set_job(job);
}

absl::StatusOr<v1::Answer> Finder::Ask(v1::Query query) {
  caveat_.clear();
  if (!search_.state_dir.empty()) return FromRecords(query.kind());
  const bool reports = query.kind() == v1::Query::REPORT;
  const std::optional<RootJob> elastic =
      reports || query.kind() == v1::Query::ABORT ? FindElasticJob() : std::nullopt;
  if (elastic && reports) return AskAboutRound(std::move(query), elastic->summary);
  // An abort of the workers alone would only start another round.
  if (elastic) {
    *query.mutable_identity() = archive::IdentityOf(elastic->summary);
    return Exchange({.host = elastic->desk}, {}, query, search_.timeout);
  }
  absl::StatusOr<v1::Answer> answer = AskWithHistory(query);
  const std::optional<v1::Report> lobby = reports && answer.ok() && MeansWholeJob()
                                              ? FindStoredLobby(answer->reports(0))
                                              : std::nullopt;
  return lobby ? AskAboutRound(std::move(query), *lobby) : answer;
}

bool Finder::MeansWholeJob() const {
  return search_.identity.attempt() == 0 && search_.identity.step().empty() &&
         search_.identity.run().empty() &&
         (search_.identity.init().empty() || search_.identity.init() == proto::kRoundsInit);
}

std::optional<RootJob> Finder::FindElasticJob() const {
  if (!MeansWholeJob()) return std::nullopt;
  std::vector<RootJob> jobs = FindElasticJobs(
      search_.identity.job(), search_.by_address() ? ToString(*search_.settings.root) : "",
      search_.timeout);
  return jobs.empty() ? std::nullopt : std::optional(std::move(jobs[0]));
}

v1::Answer Finder::AskAboutRound(v1::Query query, const v1::Report& lobby) const {
  if (lobby.rounds().empty() || search_.identity.init() == proto::kRoundsInit)
    return CombineWithLobby({}, lobby);
  Finder round = *this;
  round.search_.root_was_named = false;
  round.search_.settings.root.reset();
  round.NameJob(lobby.job());
  round.search_.identity.set_attempt(lobby.rounds().rbegin()->number());
  return CombineWithLobby(round.AskWithHistory(std::move(query)).value_or(v1::Answer()), lobby);
}

absl::StatusOr<v1::Answer> Finder::AskWithHistory(v1::Query query) {
  absl::StatusOr<v1::Answer> answer = AskLive(query);
  return query.kind() == v1::Query::REPORT ? AddHistory(std::move(query), std::move(answer))
                                           : answer;
}

absl::StatusOr<v1::Answer> Finder::AskLive(v1::Query query) {
  const v1::Query::Kind kind = query.kind();
  if (kind == v1::Query::TABLE || kind == v1::Query::EXTEND) return Roots().Ask(std::move(query));
  v1::Identity identity = observed_identity_;
  if (search_.root_was_named) {
    // Only the observer of that root's job counts, and the root may itself be one.
    absl::StatusOr<v1::Answer> named = Roots().Ask(MakeQuery(v1::Query::JOBS));
    if (!named.ok() || named->observed() || named->reports().empty() || kind == v1::Query::JOBS) {
      return Roots().Ask(std::move(query));
    }
    if (identity.job().empty()) identity.set_job(named->reports(0).job());
  }
  const ObserverSearch observers = FindObservers(identity, search_.timeout);
  absl::StatusOr<v1::Answer> answer = kind == v1::Query::JOBS ? ListJobs(observers.found)
                                      : observers.found.empty()
                                          ? AskUnobserved(std::move(query))
                                          : AskObserved(std::move(query), observers.found[0]);
  if (observers.unanswered == 0 || !observers.found.empty()) return answer;
  constexpr char kFrozen[] = "an observer on this host does not answer: its job may be suspended";
  if (!answer.ok()) return absl::DeadlineExceededError(kFrozen);
  caveat_ = kFrozen;
  return answer;
}

absl::StatusOr<v1::Answer> Finder::ListJobs(const std::vector<LiveObserver>& observers) {
  v1::Query query = MakeQuery(v1::Query::JOBS);
  *query.mutable_identity() = search_.identity;
  absl::StatusOr<v1::Answer> others = Roots().AskByAddress(query);
  std::list<v1::Record> accounts;
  const auto add = [&](const v1::Report& report) {
    accounts.push_back(history::AccountOf(report));
  };
  for (const LiveObserver& observer : observers) {
    const bool settled_nodes = observer.summary.init() == proto::kNodesInit &&
                               observer.summary.state() != proto::state::kJoining;
    if (observer.sees_calls && !settled_nodes) add(observer.summary);
  }
  for (const RootJob& job : FindRootJobs(search_.identity, search_.timeout).found) add(job.summary);
  for (const RootJob& job : FindElasticJobs(search_.identity.job(), "", search_.timeout))
    add(job.summary);
  if (others.ok()) std::ranges::for_each(others->reports(), add);
  std::list<v1::Record> stored = FindStoredAccounts(search_.identity);
  // A live run in the folder is another host's, and the last word of it may be minutes old.
  stored.remove_if([&](const v1::Record& account) {
    return !proto::HasEnded(account.report()) &&
           std::ranges::any_of(accounts, [&](const v1::Record& fresh) {
             return history::SameRun(fresh.report(), account.report());
           });
  });
  accounts.splice(accounts.end(), stored);
  v1::Answer all = ListOf(history::Reconcile(std::move(accounts)), search_.identity);
  if (all.reports().empty()) return others;
  if (others.ok()) all.set_message(others->message());
  return all;
}

absl::StatusOr<v1::Answer> Finder::AskObserved(v1::Query query, const LiveObserver& observer) {
  const auto ask_observer = [&](v1::Query asked) {
    asked.clear_identity();
    // The observer may itself have to give up on another host's.
    return Exchange({.host = observer.desk}, {}, asked, 2 * search_.timeout);
  };
  if (query.kind() == v1::Query::STACKS) return ask_observer(query);
  if (query.kind() == v1::Query::ABORT) {
    if (!observer.sees_calls || observer.summary.init() == proto::kNodesInit)
      return Roots().Ask(query);
    return ask_observer(query);
  }
  absl::StatusOr<v1::Answer> observed = ask_observer(query);
  absl::StatusOr<v1::Answer> other = Roots().Ask(query);
  if (!observed.ok() || (other.ok() && !other->reports().empty() && !observed->reports().empty() &&
                         !ObserverKnowsBetter(*observed, *other))) {
    // An observer that has just ended has stored its report.
    return observed.ok() ? other : AskUnobserved(std::move(query));
  }
  caveat_.clear();
  return observed;
}

absl::StatusOr<v1::Answer> Finder::AskUnobserved(v1::Query query) {
  if (query.kind() == v1::Query::STACKS && !search_.root_was_named) {
    return absl::NotFoundError(
        "no such job is observed on this host: start it with MUSTER_OBSERVE=1 or `muster run`");
  }
  return Roots().Ask(std::move(query));
}

bool Finder::Means(const v1::Report& stored) const {
  if (search_.root_was_named || proto::EndOf(stored) < history_from_) return false;
  if (!search_.settings.root) return true;
  // No other job's record, and no old word of a live job, may pass for a root that does not answer.
  return proto::HasEnded(stored) &&
         (search_.names_job() || SameRoot(*search_.settings.root, stored.root()) ||
          SameRoot(*search_.settings.root, stored.alias()));
}

absl::StatusOr<v1::Answer> Finder::AddHistory(v1::Query query, absl::StatusOr<v1::Answer> answer) {
  if (answer.ok() ? !proto::HasEnded(answer->reports(0)) : !IsUnfound(answer.status())) {
    return answer;
  }
  const auto is_answered = [&](const v1::Record& account) {
    return answer.ok() && history::SameRun(account.report(), answer->reports(0));
  };
  std::list<v1::Record> accounts = FindStoredAccounts(search_.identity);
  accounts.remove_if([&](const v1::Record& account) {
    if (answer.ok() && !proto::HasEnded(account.report())) return true;
    return !is_answered(account) && !Means(account.report());
  });
  if (answer.ok()) {
    accounts.push_back(history::AccountIn(*answer));
  }
  if (answer.ok() && answer->reports(0).state() == proto::state::kFailed) {
    Narrow(query, answer->reports(0));
    const absl::StatusOr<v1::Answer> known = AskDaemon(search_, query);
    if (known.ok() && proto::HasEnded(known->reports(0)) &&
        is_answered(history::AccountIn(*known))) {
      accounts.push_back(history::AccountIn(*known));
    }
  }
  const std::list<v1::Record> runs = history::Reconcile(std::move(accounts));
  const v1::Record* run = Choose(runs, search_.identity);
  if (run == nullptr) return answer;
  if (!is_answered(*run)) {
    const double age = UnixNow() - static_cast<double>(run->unix_ms()) / 1000;
    caveat_ =
        absl::StrCat("the job stored this report ", proto::FormatSeconds(std::ceil(age)), " ago");
  }
  return AnswerOf(*run);
}

absl::StatusOr<v1::Answer> Finder::FromRecords(v1::Query::Kind kind) {
  const absl::StatusOr<archive::RecordScan> scan = archive::ReadRecords(search_.state_dir);
  if (!scan.ok()) return Prefixed("--state-dir", scan.status());
  if (!scan->unreadable.empty()) {
    caveat_ = absl::StrCat("passed over ", scan->unreadable.size(), " of the records, such as ",
                           scan->unreadable[0].file_name, ": ", scan->unreadable[0].why.message());
  }
  const std::list<v1::Record> runs = history::Reconcile(scan->records);
  if (kind == v1::Query::JOBS) return ListOf(runs, search_.identity);
  if (const v1::Record* run = Choose(runs, search_.identity)) return AnswerOf(*run);
  return absl::NotFoundError(
      absl::StrCat(search_.state_dir, " has no such report", caveat_.empty() ? "" : "; ", caveat_));
}

}  // namespace muster::cli
