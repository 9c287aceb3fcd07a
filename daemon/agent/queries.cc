#include "daemon/agent/queries.h"

#include <algorithm>
#include <set>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "proto/archive/identity.h"
#include "proto/archive/record.h"
#include "proto/report/finding.h"
#include "proto/report/text.h"

namespace muster::agent {
namespace {

using v1::Answer;
using v1::Query;

constexpr size_t kMaxListBytes = size_t{4} << 20;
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
  const bool anothers = access.uid && !access.asker.administrator &&
                        record.author() != v1::Record::ROOT && record.uid() != *access.uid;
  return anothers ? 0 : 1;
}

// Builds the answer to a JOBS query. Only the first report of each rendezvous is kept, and reports
// past kMaxListBytes are left out, so that the answer fits a frame.
class JobList {
 public:
  void Add(const v1::Report& report) {
    const size_t size = report.ByteSizeLong();
    if (bytes_ + size > kMaxListBytes) return;
    if (!listed_.emplace(report.job(), report.step(), report.attempt(), report.init()).second)
      return;
    bytes_ += size;
    *answer_.add_reports() = report;
  }

  // Adds `report` even if its name is already listed: two jobs with different tokens may share one.
  void AddDistinct(const v1::Report& report) {
    listed_.erase({report.job(), report.step(), report.attempt(), report.init()});
    Add(report);
  }

  void AddAll(const Answer& answer, bool ended) {
    for (const v1::Report& report : answer.reports()) {
      if (proto::HasEnded(report) == ended) Add(report);
    }
  }

  // Whether the list already describes the rendezvous of `report`, which may lack attempt or init.
  [[nodiscard]] bool Covers(const v1::Report& report) const {
    const v1::Identity identity = archive::IdentityOf(report);
    return std::ranges::any_of(answer_.reports(), [&](const v1::Report& other) {
      return other.job() == report.job() &&
             archive::SameRendezvous(archive::IdentityOf(other), identity);
    });
  }

  Answer Take() { return std::move(answer_); }

 private:
  Answer answer_;
  std::set<std::tuple<std::string, std::string, uint32_t, std::string>> listed_;
  size_t bytes_ = 0;
};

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

Answer MergeLists(const Answer& own, const std::vector<Peers::Response>& responses) {
  std::vector<const v1::Report*> live;
  JobList list;
  const auto for_each_answer = [&](const auto& visit) {
    visit(own);
    for (const Peers::Response& response : responses) {
      if (response.answer) visit(*response.answer);
    }
  };
  for_each_answer([&](const Answer& answer) {
    for (const v1::Report& report : answer.reports()) {
      if (!proto::HasEnded(report)) live.push_back(&report);
    }
  });
  // List roots' reports before witnesses'. Only a root's report has timeout_seconds.
  std::ranges::stable_partition(live, [](const v1::Report* r) { return r->timeout_seconds() > 0; });
  for (const v1::Report* report : live) {
    if (report->timeout_seconds() > 0 || !list.Covers(*report)) list.Add(*report);
  }
  for_each_answer([&](const Answer& answer) { list.AddAll(answer, /*ended=*/true); });
  return NoteUnanswered(list.Take(), responses);
}

// Ranks the answers of several daemons, the highest first. A live job beats one that has ended, and
// a root's answer beats a witness's, which is recognised by its message.
int Merit(const Answer& answer) {
  if (answer.error() != Answer::NONE) return 0;
  return 1 + (IsLive(answer) ? 2 : 0) + (answer.message().empty() ? 1 : 0);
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
    const bool hosted_elsewhere =
        query.kind() == Query::REPORT && IsLive(own) && !own.message().empty();
    if (access.forward && IsWrite(query) && missing && access.asker.administrator &&
        !query.identity().job().empty()) {
      ForwardWrite(query, std::move(own), reply);
    } else if (access.forward && !IsWrite(query) &&
               (missing || hosted_elsewhere || query.kind() == Query::JOBS)) {
      ForwardRead(query, std::move(own), reply);
    } else {
      reply(std::move(own));
    }
  });
}

void Queries::AskHere(const Query& query, const Access& access, Reply reply) {
  server_.Ask(query, access.asker, [this, query, access, reply = std::move(reply)](Answer hosted) {
    if (query.kind() == Query::JOBS) {
      reply(ListJobs(query, access, hosted));
    } else if (query.kind() == Query::REPORT) {
      reply(FindReport(query, access, std::move(hosted)));
    } else if (IsWrite(query) && hosted.error() == Answer::DENIED && access.uid) {
      WriteAsOwner(query, *access.uid, std::move(hosted), reply);
    } else {
      reply(std::move(hosted));
    }
  });
}

Answer Queries::ListJobs(const Query& query, const Access& access, const Answer& hosted) const {
  const auto wanted = [&](const v1::Record& record) {
    return MayRead(access, record) && archive::Matches(query.identity(), record.report());
  };
  JobList list;
  for (const v1::Report& report : hosted.reports()) {
    if (!proto::HasEnded(report)) list.AddDistinct(report);
  }
  for (const v1::Record& record : witness_.Jobs(net::Clock::now())) {
    if (wanted(record) && !list.Covers(record.report())) list.Add(record.report());
  }
  const JobList live = list;
  for (const v1::Record& record : store_.records()) {
    if (wanted(record) && !live.Covers(record.report())) list.AddDistinct(record.report());
  }
  list.AddAll(hosted, /*ended=*/true);
  return list.Take();
}

Answer Queries::FindReport(const Query& query, const Access& access, Answer hosted) const {
  if (IsLive(hosted)) return hosted;
  const v1::Record* best = nullptr;
  bool denied = false;
  const auto consider = [&](const v1::Record& record) {
    if (!archive::Matches(query.identity(), record.report())) return;
    if (!MayRead(access, record)) {
      denied = true;
    } else if (best == nullptr || Closeness(access, record) > Closeness(access, *best)) {
      best = &record;
    }
  };
  const std::vector<v1::Record> witnessed = witness_.Jobs(net::Clock::now());
  std::ranges::for_each(witnessed, consider);
  std::ranges::for_each(store_.records(), consider);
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
    best = &archive::FirstFailure(*best, store_.records());
  }
  Answer answer;
  *answer.add_reports() = best->report();
  if (best->author() == v1::Record::WITNESS) answer.set_message("from one node's check-ins");
  if (best->author() == v1::Record::RANK) answer.set_message("as a rank left it with musterd");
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

void Queries::ForwardRead(const Query& query, Answer own, Reply reply) {
  peers_.Ask("", query,
             [kind = query.kind(), own = std::move(own),
              reply = std::move(reply)](const std::vector<Peers::Response>& responses) {
               if (kind == Query::JOBS) {
                 reply(MergeLists(own, responses));
                 return;
               }
               const Answer* best = &own;
               for (const auto& [peer, answer] : responses) {
                 if (answer && Merit(*answer) > Merit(*best)) best = &*answer;
               }
               reply(Merit(*best) == 0 ? NoteUnanswered(own, responses) : *best);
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
