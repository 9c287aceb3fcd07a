// Keeps the reports of this user's observed jobs, as files that `muster why --state-dir` can read.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "proto/report.pb.h"

namespace muster::observer {

inline constexpr size_t kMaxStoredReports = 200;

// Replaces the report with the same `run`, and removes the oldest past kMaxStoredReports.
absl::Status StoreReport(const std::string& directory, const v1::Report& report, uint64_t run);

}  // namespace muster::observer
