#include "daemon/agent/queries.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "proto/archive/identity.h"
#include "proto/archive/record.h"
#include "proto/history/accounts.h"
#include "proto/history/first_cause.h"
#include "proto/history/picture.h"
#include "proto/report/finding.h"
#include "proto/report/text.h"

namespace muster::agent {
namespace {

using v1::Answer;
using v1::Query;

constexpr size_t kMaxListBytes = size_t{12} << 20;
constexpr size_t kMaxNamedPeers = 8;

Answer Failure(Answer::Error error, absl::string_view message) {
  Answer answer;
  answer.set_error(error);
  answer.set_message(proto::Printable(message));
  return answer;
}

bool IsWrite(const Query& query) {
  return query.kind() == Query::EXTEND || query.kind() == Query::ABORT;
}

bool IsLive(const Answer& answer) {
  return !answer.reports().empty() && !proto::HasEnded(answer.reports(0));
}

bool MayRead(const Access& access, const v1::Record& record) {
  const root::Asker& asker = access.asker;
  return asker.administrator || asker.local || record.key().empty() || record.key() == asker.key;
}

// Ranks records of one name, the highest first. Anyone can leave a report under any name, so a
// record with the asker's own key is preferred, and another user's comes last.
int Closeness(const Access& access, const v1::Record& record) {
  if (!record.key().empty() && record.key() == access.asker.key) return 2;
  const bool anothers = access.asker.uid && !access.asker.administrator &&
                        record.author() != v1::Record::ROOT && record.uid() != *access.asker.uid;
  return anothers ? 0 : 1;
}

// The answer to a JOBS query. It has no timelines, and is cut at kMaxListBytes to fit a frame.
Answer ListOf(std::list<v1::Record> runs, const v1::Identity& wanted) {
  Answer answer;
  size_t bytes = 0;
  for (v1::Record& run : runs) {
    if (!archive::Matches(wanted, run.report())) continue;
    run.mutable_report()->clear_timeline();
    bytes += run.report().ByteSizeLong();
    if (bytes > kMaxListBytes) {
      answer.set_message("the oldest jobs are left out, since the list is too long");
      break;
    }
    answer.add_reports()->Swap(run.mutable_report());
  }
  return answer;
}

void SetReport(const v1::Record& run, const Query& query, Answer& answer) {
  answer.clear_reports();
  *answer.add_reports() = run.report();
  if (query.with_picture() && run.has_picture()) *answer.mutable_picture() = run.picture();
}

// A peer answers this daemon as an administrator, whoever has asked here.
void RedactFor(const root::Asker& asker, Answer& answer) {
  for (v1::Report& report : *answer.mutable_reports()) {
    if (asker.MaySeeAll("", proto::UidOf(report))) continue;
    proto::Redact(report);
    if (answer.has_picture()) history::Redact(*answer.mutable_picture());
  }
}

std::string Unanswered(const std::vector<Peers::Response>& responses) {
  std::vector<absl::string_view> names;
  for (const Peers::Response& response : responses) {
    if (!response.answer) names.emplace_back(response.peer);
  }
  if (names.empty()) return "";
  const size_t count = names.size();
  names.resize(std::min(count, kMaxNamedPeers));
  return absl::StrCat("no answer from ", count,
                      count == 1 ? " peer: " : " peers: ", absl::StrJoin(names, ", "),
                      count > names.size() ? ", ..." : "");
}

Answer NoteUnanswered(Answer answer, const std::vector<Peers::Response>& responses) {
  const std::string note = Unanswered(responses);
  if (!note.empty()) {
    answer.set_message(absl::StrCat(answer.message(), answer.message().empty() ? "" : "; ", note));
  }
  return answer;
}

Answer MergeLists(const Query& query, const Answer& own,
                  const std::vector<Peers::Response>& responses) {
  std::list<v1::Record> accounts;
  std::string cut = own.message();
  for (const v1::Report& report : own.reports()) accounts.push_back(history::AccountOf(report));
  for (const auto& [peer, answer] : responses) {
    if (!answer) continue;
    if (cut.empty()) cut = answer->message();
    for (const v1::Report& report : answer->reports())
      accounts.push_back(history::AccountOf(report));
  }
  Answer list = ListOf(history::Reconcile(std::move(accounts)), query.identity());
  if (list.message().empty()) list.set_message(cut);
  return NoteUnanswered(std::move(list), responses);
}

// Ranks the answers of several daemons, the highest first. A live job beats one that has ended, and
// a root's answer beats a witness's, which is recognised by its message.
int Merit(const Answer& answer) {
  if (answer.error() != Answer::NONE) return 0;
  return 1 + (IsLive(answer) ? 2 : 0) + (answer.message().empty() ? 1 : 0);
}

// Says that the report is not the fresh word of a root, if so. The CLI then tries the root itself.
const char* Hearsay(const v1::Record& run) {
  const v1::Report& report = run.report();
  if (report.source() == proto::source::kWitness) return "from one node's check-ins";
  if (report.source() == proto::source::kRank) return "as a rank left it with musterd";
  const bool current =
      !history::IsLost(report) && (proto::HasEnded(report) || run.author() == v1::Record::ROOT);
  return current ? "" : "as its root last told musterd";
}

// The best of the answers to a query about one job, with what the others add to its report.
Answer MergeAnswers(const Query& query, const Answer& own,
                    const std::vector<Peers::Response>& responses) {
  std::vector<const Answer*> answers = {&own};
  for (const auto& [peer, answer] : responses) {
    if (answer) answers.push_back(&*answer);
  }
  const bool settled = own.error() == Answer::NONE && !IsLive(own);
  Answer best = settled ? own : **std::ranges::max_element(answers, {}, [](const Answer* each) {
    return Merit(*each);
  });
  if (Merit(best) == 0) return NoteUnanswered(own, responses);
  if (query.kind() != Query::REPORT || best.reports().empty()) return best;
  std::list<v1::Record> accounts;
  for (const Answer* answer : answers) {
    if (!answer->reports().empty() && history::SameRun(answer->reports(0), best.reports(0))) {
      accounts.push_back(history::AccountIn(*answer));
      if (answer->message().empty()) accounts.back().set_author(v1::Record::ROOT);
    }
  }
  if (accounts.size() < 2) return best;
  const v1::Record run = history::Reconcile(std::move(accounts)).front();
  SetReport(run, query, best);
  best.set_message(Hearsay(run));
  return best;
}

}  // namespace

void Queries::Ask(const Query& query, const Access& access, Reply reply) {
  if (query.kind() == Query::WITNESS) {
    Answer answer;
    *answer.mutable_testimony() = witness_.Testify(query, access.asker.key, net::Clock::now());
    reply(std::move(answer));
    return;
  }
  AskHere(query, access, [this, query, access, reply = std::move(reply)](Answer own) {
    const bool missing = own.error() == Answer::NOT_FOUND;
    // Other daemons may host the job's root, or may have seen how its ranks ended.
    const bool known_elsewhere =
        query.kind() == Query::REPORT && !own.reports().empty() &&
        (!own.message().empty() || own.reports(0).state() == proto::state::kFailed);
    if (access.forward && IsWrite(query) && missing && access.asker.administrator &&
        !query.identity().job().empty()) {
      ForwardWrite(query, std::move(own), reply);
    } else if (access.forward && !IsWrite(query) &&
               (missing || known_elsewhere || query.kind() == Query::JOBS)) {
      ForwardRead(query, access, std::move(own), reply);
    } else {
      reply(std::move(own));
    }
  });
}

void Queries::AskHere(const Query& query, const Access& access, Reply reply) {
  server_.Ask(query, access.asker, [this, query, access, reply = std::move(reply)](Answer hosted) {
    if (query.kind() == Query::JOBS) {
      bool denied = false;
      reply(ListOf(Runs(query, access, hosted, denied), query.identity()));
    } else if (query.kind() == Query::REPORT) {
      reply(FindReport(query, access, std::move(hosted)));
    } else if (IsWrite(query) && hosted.error() == Answer::DENIED && access.asker.uid) {
      WriteAsOwner(query, *access.asker.uid, std::move(hosted), reply);
    } else {
      reply(std::move(hosted));
    }
  });
}

std::list<v1::Record> Queries::Runs(const Query& query, const Access& access, const Answer& hosted,
                                    bool& denied) const {
  std::list<v1::Record> accounts;
  for (const v1::Report& report : hosted.reports()) {
    accounts.push_back(archive::RecordOf(report, v1::Record::ROOT));
    if (hosted.has_picture()) *accounts.back().mutable_picture() = hosted.picture();
  }
  const double now = UnixNow();
  const auto add = [&](const v1::Record& record) {
    if (!archive::MayMatch(query.identity(), record.report())) return;
    if (!MayRead(access, record)) {
      denied |= archive::Matches(query.identity(), record.report());
      return;
    }
    v1::Record& account =
        accounts.emplace_back(archive::RecordOf(record.report(), record.author()));
    account.set_key(record.key());
    account.set_uid(record.uid());
    history::BringUpToDate(*account.mutable_report(), now);
    if (query.with_picture() && record.has_picture()) *account.mutable_picture() = record.picture();
    // This comes before any merging, since anyone can leave a report under any name.
    if (access.asker.MaySeeAll(record.key(), proto::UidOf(record.report()))) return;
    proto::Redact(*account.mutable_report());
    if (account.has_picture()) history::Redact(*account.mutable_picture());
  };
  std::ranges::for_each(witness_.Jobs(net::Clock::now()), add);
  for (const auto& [where, record] : live_.records()) add(record);
  std::ranges::for_each(store_.records(), add);
  return history::Reconcile(std::move(accounts));
}

Answer Queries::FindReport(const Query& query, const Access& access, Answer hosted) const {
  bool denied = false;
  const std::list<v1::Record> runs = Runs(query, access, hosted, denied);
  const v1::Record* best = nullptr;
  for (const v1::Record& run : runs) {
    const bool fits = IsLive(hosted) ? history::SameRun(run.report(), hosted.reports(0))
                                     : archive::Matches(query.identity(), run.report());
    if (fits && (best == nullptr || Closeness(access, run) > Closeness(access, *best))) best = &run;
  }
  if (best == nullptr && IsLive(hosted)) return hosted;
  if (best == nullptr) {
    return denied && hosted.error() == Answer::NOT_FOUND
               ? Failure(Answer::DENIED, "reading this job from another host needs its token")
               : hosted;
  }
  // The hosted root has picked a failed init of this run. That matters more than the other init of
  // the same run that the witness sees under way.
  if (!hosted.reports().empty() && !proto::HasEnded(best->report()) &&
      best->report().attempt() != 0 && best->report().init() != hosted.reports(0).init() &&
      hosted.reports(0).state() == proto::state::kFailed &&
      archive::SameAttempt(archive::IdentityOf(best->report()),
                           archive::IdentityOf(hosted.reports(0)))) {
    return hosted;
  }
  if (query.identity().init().empty() && proto::HasEnded(best->report())) {
    best = &archive::FirstFailure(*best, runs);
  }
  Answer answer;
  SetReport(*best, query, answer);
  answer.set_message(Hearsay(*best));
  return answer;
}

// Retries a denied extend or abort for a local user who has a process in the job. That process has
// proved the job's token, so its user need not show the token again.
void Queries::WriteAsOwner(Query query, uid_t uid, Answer denial, Reply reply) {
  Query list = query;
  list.set_kind(Query::JOBS);
  server_.Ask(list, {.administrator = true}, [=, this](const Answer& all) mutable {
    const std::optional<std::string> key =
        all.reports().empty() ? std::nullopt
                              : witness_.KeyOfOwner(archive::IdentityOf(all.reports(0)), uid);
    if (!key) {
      reply(std::move(denial));
      return;
    }
    *query.mutable_identity() = archive::IdentityOf(all.reports(0));
    if (!key->empty()) {
      server_.Ask(query, {.key = *key, .local = true}, reply);
      return;
    }
    // The job has no token, so the write needs an administrator's rights, and with those it could
    // hit a job of the same name that has one. A list without rights omits such jobs, so compare
    // counts.
    server_.Ask(list, {}, [=, this, count = all.reports_size()](const Answer& open) {
      if (open.reports_size() == count) {
        server_.Ask(query, {.local = true, .administrator = true}, reply);
      } else {
        reply(denial);
      }
    });
  });
}

void Queries::ForwardRead(Query query, const Access& access, Answer own, Reply reply) {
  if (query.kind() == Query::REPORT && !own.reports().empty() && !IsLive(own)) {
    const v1::Report& report = own.reports(0);
    query.mutable_identity()->set_job(report.alias().empty() ? report.job() : report.alias());
    query.mutable_identity()->set_step(report.step());
    query.mutable_identity()->clear_run();
  }
  peers_.Ask("", query,
             [query, asker = access.asker, own = std::move(own),
              reply = std::move(reply)](std::vector<Peers::Response> responses) {
               for (auto& [peer, answer] : responses) {
                 if (answer) RedactFor(asker, *answer);
               }
               reply(query.kind() == Query::JOBS ? MergeLists(query, own, responses)
                                                 : MergeAnswers(query, own, responses));
             });
}

// Sends an extend or abort only to the one peer that hosts the job, so that a job of the same name
// elsewhere is left alone. A RANKS query past the last rank finds that peer cheaply.
void Queries::ForwardWrite(const Query& query, Answer own, Reply reply) {
  Query locate;
  locate.set_kind(Query::RANKS);
  *locate.mutable_identity() = query.identity();
  locate.set_first_rank(config::kMaxWorldSize);
  peers_.Ask("", locate, [=, this](const std::vector<Peers::Response>& responses) {
    std::vector<std::string> hosts;
    for (const auto& [peer, answer] : responses) {
      if (answer && IsLive(*answer)) hosts.push_back(peer);
    }
    if (hosts.empty()) {
      reply(NoteUnanswered(own, responses));
    } else if (hosts.size() > 1) {
      reply(Failure(Answer::BAD_REQUEST,
                    absl::StrCat("several daemons host such a job: ", absl::StrJoin(hosts, ", "))));
    } else {
      peers_.Ask(hosts[0], query, [=](const std::vector<Peers::Response>& done) {
        reply(!done.empty() && done[0].answer ? *done[0].answer : NoteUnanswered(own, done));
      });
    }
  });
}

}  // namespace muster::agent
