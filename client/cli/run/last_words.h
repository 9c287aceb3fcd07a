// What the end of a process's standard error says about its failure.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"

namespace muster::cli {

// How much of the end of a rank's standard error is kept.
inline constexpr size_t kTailBytes = 16384;

// The last few lines that are not blank, made printable. Of a line that a progress bar has redrawn,
// only the last version counts.
std::vector<std::string> LastLines(absl::string_view tail);

// "ValueError: bad batch 3, at train.py:12 in main", for the last traceback of Python's; or empty.
std::string LastException(absl::string_view tail);

}  // namespace muster::cli
