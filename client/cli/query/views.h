// What the commands print, as pure functions of what a root answered.
#pragma once

#include <string>
#include <vector>

#include "proto/wire.pb.h"

namespace muster::cli {

// The hosts that a retry should avoid: none for a fault that would follow the job anywhere.
std::vector<std::string> SuspectHosts(const v1::Report& report);

// "[#########...........] 45%".
std::string ProgressBar(const v1::Report& report);
// Changes when the job's situation does, and not merely with time.
std::string Situation(const v1::Report& report);

std::string JobsText(const v1::Answer& answer);
std::string JobsJson(const v1::Answer& answer);
std::string RanksText(const v1::Answer& answer);
std::string RanksJson(const v1::Answer& answer);
std::string StacksText(const v1::Answer& answer);
std::string StacksJson(const v1::Answer& answer);

}  // namespace muster::cli
