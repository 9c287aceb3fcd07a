// Answers the queries about one job, with as much as each asker may see. It changes nothing.
#pragma once

#include <map>

#include "daemon/root/core/asker.h"
#include "daemon/root/core/job_record.h"

namespace muster::root {

class Respondent {
 public:
  Respondent(const JobRecord& record, Effects& effects) : record_(record), effects_(effects) {}

  // Answers from what is known now. For EXTEND and ABORT, that is only the report.
  void Answer(QueryId id, const v1::Query& query, const Asker& asker, const Reporter& job);
  void Refuse(QueryId id, absl::string_view why);
  // Keeps a query for a report until there is a fresh diagnosis.
  void Defer(QueryId id, const v1::Query& query, const Asker& asker);
  void AnswerDeferred(v1::Report diagnosis, const Reporter& job);
  // With the latest diagnosis and the job's history.
  v1::Report ReportFor(const Asker& asker, const Reporter& job) const;

 private:
  struct Question {
    Asker asker;
    bool with_picture = false;
  };

  void Reply(QueryId id, const Question& question, v1::Answer answer, const Reporter& job);

  const JobRecord& record_;
  Effects& effects_;
  std::map<QueryId, Question> deferred_;
};

}  // namespace muster::root
