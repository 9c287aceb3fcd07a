#include "client/core/failure.h"

#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "proto/report/finding.h"
#include "proto/report/render.h"

namespace muster::client {
namespace {

using proto::CauseKind;

constexpr char kStatusPayload[] = "muster/status";
constexpr char kReportPayload[] = "muster/report";

muster_status StatusFor(const v1::Verdict& verdict, uint32_t self) {
  const v1::Finding& finding = verdict.report().findings(0);
  const proto::CauseInfo* info = proto::FindCause(finding.cause());
  const CauseKind kind = info == nullptr ? CauseKind::kPeer : info->kind;
  if (kind == CauseKind::kAborted) return MUSTER_ABORTED;
  if (kind == CauseKind::kMismatch) return MUSTER_MISMATCH;
  if (verdict.timed_out() || kind == CauseKind::kTimeout) return MUSTER_TIMEOUT;
  const proto::RankSet suspects = proto::SuspectsOf(finding);
  const bool own = suspects.empty() || suspects.contains(self);
  return kind == CauseKind::kLocal && own ? MUSTER_SYSTEM_ERROR : MUSTER_PEER_FAILED;
}

}  // namespace

absl::Status MakeFailure(muster_status status, absl::string_view message) {
  absl::Status failure = absl::UnknownError(message);
  failure.SetPayload(kStatusPayload, absl::Cord(std::string(1, static_cast<char>(status))));
  return failure;
}

absl::Status FailureOf(const v1::Verdict& verdict, uint32_t self) {
  const auto render = [](std::string* out, const v1::Finding& finding) {
    absl::StrAppend(out, proto::RenderLine(finding));
  };
  absl::Status failure = MakeFailure(StatusFor(verdict, self),
                                     absl::StrJoin(verdict.report().findings(), " | ", render));
  failure.SetPayload(kReportPayload, absl::Cord(verdict.report().SerializeAsString()));
  return failure;
}

muster_status StatusOf(const absl::Status& error) {
  if (error.ok()) return MUSTER_OK;
  if (const auto status = error.GetPayload(kStatusPayload)) {
    return static_cast<muster_status>((*status)[0]);
  }
  if (absl::IsInvalidArgument(error)) return MUSTER_INVALID_ARGUMENT;
  return absl::IsFailedPrecondition(error) ? MUSTER_INVALID_USAGE : MUSTER_SYSTEM_ERROR;
}

std::optional<v1::Report> ReportOf(const absl::Status& error) {
  const auto bytes = error.GetPayload(kReportPayload);
  v1::Report report;
  if (!bytes || !report.ParseFromString(std::string(*bytes))) return std::nullopt;
  return report;
}

}  // namespace muster::client
