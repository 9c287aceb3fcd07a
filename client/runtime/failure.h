// A job's failure as a status that carries its report, and statuses as the C API gives them.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "muster/muster.h"
#include "proto/wire.pb.h"

namespace muster::client {

absl::Status StatusOf(const v1::Verdict& verdict, uint32_t self);
// The JSON that StatusOf attached, or "".
std::string ReportOf(const absl::Status& status);
muster_status CodeOf(const absl::Status& status);

}  // namespace muster::client
