// What the commands print, as pure functions of what a root answered.
#pragma once

#include <string>
#include <vector>

#include "proto/wire.pb.h"

namespace muster::cli {

// "[#########...........] 45%".
std::string ProgressBar(const v1::Report& report);
// Changes when the job's situation does, and not merely with time.
std::string Situation(const v1::Report& report);

std::string JobsText(const v1::Answer& answer);
std::string JobsJson(const v1::Answer& answer, const std::vector<std::string>& not_checked);
std::string RanksText(const v1::Answer& answer);
std::string RanksJson(const v1::Answer& answer);
std::string StacksText(const v1::Answer& answer);
std::string StacksJson(const v1::Answer& answer);

}  // namespace muster::cli
