#include "daemon/agent/failure_logger.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "daemon/agent/log.h"
#include "proto/archive/record.h"
#include "proto/history/accounts.h"
#include "proto/report/finding.h"
#include "proto/report/render.h"

namespace muster::agent {
namespace {

constexpr std::chrono::seconds kSettlingTime{1};
constexpr size_t kMaxRuns = 64;

v1::Report Outline(const v1::Report& report) {
  v1::Report outline;
  outline.set_job(report.alias().empty() ? report.job() : report.alias());
  outline.set_step(report.step());
  outline.set_started_unix_seconds(report.started_unix_seconds());
  outline.set_elapsed_seconds(report.elapsed_seconds());
  return outline;
}

bool IsCancel(const v1::Finding& finding) {
  return proto::HasCause(finding, proto::Cause::kCancelled);
}

}  // namespace

void FailureLogger::OnFailure(const v1::Report& report) {
  const v1::Report outline = Outline(report);
  const auto same = [&](const v1::Report& other) { return history::SameRun(outline, other); };
  if (std::ranges::any_of(pending_, same) || std::ranges::any_of(logged_, same)) return;
  if (pending_.size() == kMaxRuns) Flush();
  if (pending_.empty()) timer_.After(kSettlingTime, [this] { Flush(); });
  pending_.push_back(outline);
}

void FailureLogger::Flush() {
  for (const v1::Report& outline : std::exchange(pending_, {})) {
    std::list<v1::Record> accounts;
    for (const v1::Record& record : store_.records()) {
      if (!history::SameRun(outline, record.report())) continue;
      accounts.push_back(archive::RecordOf(record.report(), record.author()));
    }
    for (v1::Record& run : history::Reconcile(std::move(accounts))) {
      v1::Report& report = *run.mutable_report();
      if (report.state() != proto::state::kFailed || report.findings().empty()) continue;
      if (logged_.size() == kMaxRuns) logged_.pop_front();
      logged_.push_back(Outline(report));
      // A hosted root has logged its own findings, but cannot have known of a cancel.
      if (run.author() == v1::Record::ROOT && std::ranges::none_of(report.findings(), IsCancel))
        continue;
      proto::Redact(report);
      Log(LogLevel::kWarn, absl::StrCat("job \"", report.job(),
                                        "\" failed: ", proto::RenderLine(report.findings(0))));
    }
  }
}

}  // namespace muster::agent
