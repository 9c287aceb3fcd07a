#include "client/runtime/failure.h"

#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "proto/report/finding.h"
#include "proto/report/render.h"

namespace muster::client {
namespace {

using proto::CauseKind;
using Code = absl::StatusCode;

constexpr char kReportPayload[] = "muster/report";

Code CodeFor(const v1::Finding& finding, bool timed_out, uint32_t self) {
  const proto::CauseInfo* info = proto::FindCause(finding.cause());
  const CauseKind kind = info == nullptr ? CauseKind::kPeer : info->kind;
  if (kind == CauseKind::kAborted) return Code::kAborted;
  if (kind == CauseKind::kMismatch) return Code::kDataLoss;
  if (timed_out || kind == CauseKind::kTimeout) return Code::kDeadlineExceeded;
  const proto::RankSet suspects = proto::SuspectsOf(finding);
  const bool own = suspects.empty() || suspects.contains(self);
  return kind == CauseKind::kLocal && own ? Code::kInternal : Code::kUnavailable;
}

}  // namespace

absl::Status StatusOf(const v1::Verdict& verdict, uint32_t self) {
  const v1::Report& report = verdict.report();
  if (report.findings().empty()) return absl::UnavailableError("the job failed for no given cause");
  absl::Status status(CodeFor(report.findings(0), verdict.timed_out(), self),
                      absl::StrJoin(report.findings(), " | ", [](std::string* out, const auto& f) {
                        absl::StrAppend(out, proto::RenderLine(f));
                      }));
  status.SetPayload(kReportPayload, absl::Cord(proto::RenderJson(report)));
  return status;
}

std::string ReportOf(const absl::Status& status) {
  return std::string(status.GetPayload(kReportPayload).value_or(absl::Cord()));
}

muster_status CodeOf(const absl::Status& status) {
  switch (status.code()) {
    case Code::kOk:
      return MUSTER_OK;
    case Code::kInvalidArgument:
      return MUSTER_INVALID_ARGUMENT;
    case Code::kFailedPrecondition:
      return MUSTER_INVALID_USAGE;
    case Code::kDeadlineExceeded:
      return MUSTER_TIMEOUT;
    case Code::kUnavailable:
      return MUSTER_PEER_FAILED;
    case Code::kDataLoss:
      return MUSTER_MISMATCH;
    case Code::kAborted:
      return MUSTER_ABORTED;
    default:
      return MUSTER_SYSTEM_ERROR;
  }
}

}  // namespace muster::client
