#include "proto/diagnosis/failure_log.h"

#include <algorithm>

#include "proto/wire/timeouts.h"

namespace muster::diagnosis {
namespace {

constexpr size_t kMaxFindings = 16;
constexpr size_t kMaxCommunicators = 64;

// Aborting a communicator and destroying it is a way to be rid of it, and explains nothing later.
bool IsAbort(const Findings& findings) {
  return proto::HasCause(findings.front(), proto::Cause::kAborted);
}

// Several communicators may fail for one reason. They then differ in how long they waited for a
// straggler, and in which call.
bool HasRoomFor(const Findings& findings, const v1::Finding& finding) {
  const auto repeats = [&](const v1::Finding& earlier) {
    return earlier.ranks() == finding.ranks() && earlier.cause() == finding.cause() &&
           (earlier.detail() == finding.detail() ||
            proto::HasCause(finding, proto::Cause::kStraggler));
  };
  return findings.size() < kMaxFindings && std::ranges::none_of(findings, repeats);
}

}  // namespace

void FailureLog::FailJob(const Findings& findings, Instant now) {
  if (!job_failed()) {
    failed_at_ = now;
    const Ranks suspects = proto::SuspectsOf(findings.front()).ToVector();
    std::erase_if(communicators_, [&](const CommunicatorFailure& earlier) {
      const bool led_to_this =
          now - earlier.at <= timeouts::kAftermath &&
          std::ranges::any_of(suspects, [&](uint32_t r) { return earlier.members.contains(r); });
      if (led_to_this) AddToJob(earlier.findings);
      return led_to_this;
    });
  }
  AddToJob(findings);
}

void FailureLog::FailCommunicator(uint64_t id, proto::RankSet members, Findings findings,
                                  Instant now) {
  if (job_failed()) {
    AddToJob(findings);
    return;
  }
  if (communicators_.size() == kMaxCommunicators) communicators_.pop_front();
  communicators_.push_back({id, std::move(members), std::move(findings), now});
}

void FailureLog::AddToJob(const Findings& findings) {
  if (job_findings_.empty()) {
    job_findings_ = findings;
    return;
  }
  for (const v1::Finding& finding : findings) {
    if (HasRoomFor(job_findings_, finding))
      job_findings_.emplace_back(finding).set_consequence(true);
  }
}

void FailureLog::Close(uint64_t id) {
  const auto found = std::ranges::find(communicators_, id, &CommunicatorFailure::id);
  if (found == communicators_.end()) return;
  found->closed = true;
  if (IsAbort(found->findings)) communicators_.erase(found);
}

void FailureLog::End(Instant now) {
  // A goodbye may have been lost, so an aborted communicator may still look open.
  std::erase_if(communicators_, [](const auto& each) { return IsAbort(each.findings); });
  if (job_failed() || communicators_.empty() ||
      now - communicators_.back().at > timeouts::kAftermath)
    return;
  job_findings_ = Current(now);
  failed_at_ = communicators_.back().at;
  communicators_.clear();
}

Findings FailureLog::Current(Instant now) const {
  Findings findings = job_findings_;
  for (const CommunicatorFailure& failure : communicators_) {
    if (failure.closed && now - failure.at > timeouts::kAftermath) continue;
    for (const v1::Finding& finding : failure.findings) {
      if (HasRoomFor(findings, finding)) findings.push_back(finding);
    }
  }
  return findings;
}

}  // namespace muster::diagnosis
