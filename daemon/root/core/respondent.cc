#include "daemon/root/core/respondent.h"

#include "proto/history/picture.h"

namespace muster::root {

void Respondent::Answer(QueryId id, const v1::Query& query, const Asker& asker,
                        const Reporter& job) {
  v1::Answer answer;
  switch (query.kind()) {
    case v1::Query::RANKS:
      answer = job.Rows(query.first_rank());
      break;
    case v1::Query::TABLE: {
      if (job.formation.table().empty())
        return Refuse(id, "the job has no table, since not all of its ranks have joined");
      const std::optional<std::string> order = job.formation.RingOrder();
      if (!order)
        return Refuse(id, "the job's MUSTER_RING_ORDER is long, and rank 0 has not sent it");
      answer.set_table(job.formation.table());
      answer.set_ring_order(*order);
      break;
    }
    case v1::Query::REPORT:
    case v1::Query::EXTEND:
    case v1::Query::ABORT:
      break;
    default:
      return Refuse(id, "a root does not answer that kind of query");
  }
  *answer.add_reports() = record_.Current(job);
  Reply(id, {asker, query.kind() == v1::Query::REPORT && query.with_picture()}, std::move(answer),
        job);
}

void Respondent::Refuse(QueryId id, absl::string_view why) {
  v1::Answer& answer = effects_.answers.emplace_back(id, v1::Answer()).second;
  answer.set_error(v1::Answer::BAD_REQUEST);
  answer.set_message(std::string(why));
}

void Respondent::Defer(QueryId id, const v1::Query& query, const Asker& asker) {
  deferred_[id] = {asker, query.with_picture()};
}

void Respondent::AnswerDeferred(v1::Report diagnosis, const Reporter& job) {
  v1::Answer answer;
  *answer.add_reports() = record_.Complete(job, std::move(diagnosis));
  for (const auto& [id, question] : std::exchange(deferred_, {})) Reply(id, question, answer, job);
}

void Respondent::Reply(QueryId id, const Question& question, v1::Answer answer,
                       const Reporter& job) {
  if (question.with_picture) *answer.mutable_picture() = record_.Draw(job);
  if (!question.asker.MaySeeAll(job.config.key, proto::UidOf(answer.reports(0))))
    history::Redact(answer);
  effects_.answers.emplace_back(id, std::move(answer));
}

v1::Report Respondent::ReportFor(const Asker& asker, const Reporter& job) const {
  v1::Report report = record_.Current(job);
  if (!asker.MaySeeAll(job.config.key, proto::UidOf(report))) proto::Redact(report);
  return report;
}

}  // namespace muster::root
