#include "daemon/lobby/queries.h"

#include "proto/archive/identity.h"
#include "proto/history/first_cause.h"

namespace muster::lobby {

v1::Answer Refusal(v1::Answer::Error error, const char* message) {
  v1::Answer answer;
  answer.set_error(error);
  answer.set_message(message);
  return answer;
}

v1::Answer AnswerFrom(v1::Report report, const v1::Query& query) {
  const bool lists = query.kind() == v1::Query::JOBS;
  if (!archive::Matches(query.identity(), report)) {
    return lists ? v1::Answer()
                 : Refusal(v1::Answer::NOT_FOUND, "the lobby there is another job's");
  }
  if (!lists && query.kind() != v1::Query::REPORT) {
    return Refusal(
        v1::Answer::BAD_REQUEST,
        "the lobby of an elastic job knows only its nodes; ask on one of them, without --root");
  }
  v1::Answer answer;
  *answer.add_reports() = std::move(report);
  return answer;
}

v1::Answer AnswerFrom(Lobby& lobby, const v1::Query& query, bool may_write, const Moment& now) {
  v1::Report report = lobby.Report(now);
  if (query.kind() != v1::Query::ABORT || !archive::Matches(query.identity(), report)) {
    return AnswerFrom(std::move(report), query);
  }
  if (!may_write) return Refusal(v1::Answer::DENIED, "that needs the job's token");
  if (!lobby.open()) return Refusal(v1::Answer::BAD_REQUEST, "the job has already ended");
  lobby.Abort(history::ExplainAbort(query), now);
  v1::Answer answer;
  *answer.add_reports() = lobby.Report(now);
  return answer;
}

}  // namespace muster::lobby
