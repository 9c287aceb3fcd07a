// The story of an elastic job's rounds, in words.
#pragma once

#include <string>

#include "absl/strings/string_view.h"
#include "proto/report.pb.h"

namespace muster::proto {

// What follows "seat 1 on n2", for a v1::SeatChange::why.
absl::string_view PhraseOfLeaving(absl::string_view why);
// "3 nodes, formed in 0.2s: seat 1 on n2 exited; n4 took seat 1".
std::string Describe(const v1::Round& round);

}  // namespace muster::proto
