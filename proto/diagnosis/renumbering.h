// A shrink numbers its survivors from 0, while the launcher's logs keep the first numbers. These
// functions let a finding give both.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "proto/wire.pb.h"

namespace muster::diagnosis {

// Noted by every rank of a shrink. The value is what ListLaunchRanks gives.
inline constexpr absl::string_view kLaunchRanks = "the ranks before any shrink";

// The ranks that the survivors had in the first init, as ranges in their new order: "0,2-5".
// `survivors` are ranks of the init that is being shrunk. `earlier` is the list of that init, or
// empty if it is the first. A list that would be too long for a hello is only a mark.
std::string ListLaunchRanks(absl::string_view earlier, const std::vector<uint32_t>& survivors);

// If `profile` is that of a shrink, says so in the finding, with the suspects' first numbers.
void AddLaunchRanks(const v1::Profile& profile, v1::Finding& finding);

}  // namespace muster::diagnosis
