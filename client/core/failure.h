// The library's one error type is absl::Status. A failure of the job carries, as payloads, the
// muster_status that the caller gets and the report that explains it. A status without them comes
// from a bad argument, a wrong use, or this process's system.
#pragma once

#include <optional>

#include "absl/status/status.h"
#include "muster/muster.h"
#include "proto/wire.pb.h"

namespace muster::client {

// A failure that has no report, such as a store's timeout.
absl::Status MakeFailure(muster_status status, absl::string_view message);
// What a verdict with at least one finding means to the rank `self`.
absl::Status FailureOf(const v1::Verdict& verdict, uint32_t self);

muster_status StatusOf(const absl::Status& error);
std::optional<v1::Report> ReportOf(const absl::Status& error);

}  // namespace muster::client
