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

// The same for a report's count of seconds, which a peer may have chosen.
std::string FormatSeconds(double seconds);

// In this process's time zone: "2026-03-01 14:05:09 CET", or with `time_only` "14:05:09".
std::string FormatTime(double unix_seconds, bool time_only = false);

// "gpu-[01-05,07],login", as Slurm reads it: sorted, without duplicates, and never cut short.
std::string CompressHosts(const std::vector<std::string>& hosts);

}  // namespace muster::proto
