// Text, durations and host lists as reports and logs show them.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"

namespace muster::proto {

// Valid UTF-8 that cannot steer a terminal or forge a log line: other bytes are spelt "\x1b".
// Applying it twice changes nothing more.
std::string Printable(absl::string_view text);

// Printable(text), cut at a character to at most `bytes`, and followed by "..." if it was cut.
std::string Clip(absl::string_view text, size_t bytes);

// "250ms", "1.5s", "1m34s", "10m", "2h5m".
std::string FormatDuration(std::chrono::milliseconds duration);

// "gpu-[01-05,07],login", as Slurm reads it: sorted, without duplicates, and never cut short.
std::string CompressHosts(const std::vector<std::string>& hosts);

}  // namespace muster::proto
