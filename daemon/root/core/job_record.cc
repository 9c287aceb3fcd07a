#include "daemon/root/core/job_record.h"

#include "proto/history/accounts.h"

namespace muster::root {
namespace {

// A rank passes a bulletin on in its check-in, which must stay small.
constexpr size_t kMaxBulletinBytes = 8192;

}  // namespace

JobRecord::JobRecord(const JobConfig& config, Effects& effects, Instant now)
    : effects_(effects), chronicle_(config.calendar, proto::source::kRoot, now) {}

std::optional<std::string> JobRecord::OnDiagnosis(const Reporter& job,
                                                  const v1::Report& diagnosis) {
  if (proto::HasEnded(diagnosis)) return std::nullopt;
  diagnosis_ = diagnosis;
  const history::Chronicle::News news = Review(job, job.monitor.LongestWait());
  return news.warn ? std::optional(history::StallWarning(Current(job))) : std::nullopt;
}

void JobRecord::Refresh(const Reporter& job) {
  if (!job.failures.job_failed()) Review(job, {});
}

history::Chronicle::News JobRecord::Review(const Reporter& job, Duration waited) {
  const history::Chronicle::News news = chronicle_.Review(Recall(job), waited, job.now);
  if (!news.publish) return news;
  trouble_ = stuck() ? std::optional(job.Draw()) : std::nullopt;
  Emit(job, /*ends_job=*/false);
  if (job.formation.formed()) TellRanks(job);
  return news;
}

void JobRecord::Publish(const Reporter& job, bool ends_job) {
  chronicle_.Review(job.Summary(), {}, job.now);
  if (job.failures.job_failed() && !trouble_) trouble_ = job.Draw();
  Emit(job, ends_job);
}

void JobRecord::Emit(const Reporter& job, bool ends_job) {
  Effects::Outcome& outcome = effects_.outcomes.emplace_back(Effects::Outcome{job.config.key});
  *outcome.bulletin.mutable_report() = Current(job);
  *outcome.bulletin.mutable_picture() = trouble_ ? *trouble_ : job.Draw();
  outcome.ends_job = ends_job;
}

void JobRecord::TellRanks(const Reporter& job) {
  const v1::Report report = history::Abridge(Current(job));
  const bool trouble = stuck() || !report.findings().empty();
  if (!std::exchange(ranks_know_trouble_, trouble) && !trouble) return;
  v1::Frame frame;
  v1::Bulletin& bulletin = *frame.mutable_bulletin();
  if (trouble) {
    v1::Report& told = *bulletin.mutable_report() = report;
    told.clear_timeline();
    proto::Redact(told);
    if (told.ByteSizeLong() > kMaxBulletinBytes) told.clear_waiting();
    if (told.ByteSizeLong() > kMaxBulletinBytes) told.clear_findings();
  }
  job.attendance.Broadcast(proto::Encode(frame), effects_);
}

v1::Report JobRecord::Recall(const Reporter& job) const {
  v1::Report report = job.Summary();
  const bool joining = report.state() == proto::state::kJoining;
  if (!diagnosis_ || proto::HasEnded(report) || diagnosis_->joined() != report.joined() ||
      joining != (diagnosis_->state() == proto::state::kJoining)) {
    return report;
  }
  *report.mutable_not_checked() = diagnosis_->not_checked();
  // The summary itself has the failures of communicators, as they stand now.
  const bool slow = !diagnosis_->findings().empty() && report.findings().empty() &&
                    proto::HasCause(diagnosis_->findings(0), proto::Cause::kSlow);
  if (!joining && !stuck() && !slow) return report;
  report.set_state(diagnosis_->state());
  *report.mutable_findings() = diagnosis_->findings();
  report.set_waiting(diagnosis_->waiting());
  *report.mutable_waiting_hosts() = diagnosis_->waiting_hosts();
  return report;
}

v1::Report JobRecord::Current(const Reporter& job) const { return Complete(job, Recall(job)); }

v1::Report JobRecord::Complete(const Reporter& job, v1::Report report) const {
  for (std::string& host : job.roster.HostsOf(job.roster.Joined().ToVector())) {
    report.add_hosts(std::move(host));
  }
  chronicle_.Complete(report, job.now);
  return report;
}

v1::Picture JobRecord::Draw(const Reporter& job) const {
  return job.failures.job_failed() && trouble_ ? *trouble_ : job.Draw();
}

}  // namespace muster::root
