// The words of a report, and its three forms: a log line, text for a terminal, and JSON.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "proto/rank_set.h"
#include "proto/report.pb.h"

namespace muster::proto {

// docs/troubleshooting.md explains each.
namespace cause {
inline constexpr char kPortInUse[] = "port_in_use";
inline constexpr char kResourceLimit[] = "resource_limit";
inline constexpr char kTransportUnavailable[] = "transport_unavailable";
inline constexpr char kRootUnreachable[] = "root_unreachable";
inline constexpr char kUnauthorized[] = "unauthorized";
inline constexpr char kStaleAttempt[] = "stale_attempt";
inline constexpr char kLate[] = "late";
inline constexpr char kNeverConnected[] = "never_connected";
inline constexpr char kDuplicateRank[] = "duplicate_rank";
inline constexpr char kSizeMismatch[] = "size_mismatch";
inline constexpr char kVersionMismatch[] = "version_mismatch";
inline constexpr char kSettingMismatch[] = "setting_mismatch";
inline constexpr char kNotStarted[] = "not_started";
inline constexpr char kNotJoining[] = "not_joining";
inline constexpr char kCannotReachRoot[] = "cannot_reach_root";
inline constexpr char kWrongJob[] = "wrong_job";
inline constexpr char kHostSilent[] = "host_silent";
inline constexpr char kExited[] = "exited";
inline constexpr char kStopped[] = "stopped";
inline constexpr char kSilent[] = "silent";
inline constexpr char kLinkDown[] = "link_down";
inline constexpr char kLinkSlow[] = "link_slow";
inline constexpr char kStraggler[] = "straggler";
inline constexpr char kCollectiveMismatch[] = "collective_mismatch";
inline constexpr char kLocalError[] = "local_error";
inline constexpr char kAborted[] = "aborted";
}  // namespace cause

namespace confidence {
inline constexpr char kObserved[] = "observed";
inline constexpr char kLikely[] = "likely";
inline constexpr char kUnknown[] = "unknown";
}  // namespace confidence

namespace state {
inline constexpr char kJoining[] = "joining";
inline constexpr char kRunning[] = "running";
inline constexpr char kStuck[] = "stuck";
inline constexpr char kFailed[] = "failed";
inline constexpr char kFinished[] = "finished";
}  // namespace state

// Both make their text Printable.
v1::Finding MakeFinding(absl::string_view cause, const RankSet& ranks, absl::string_view confidence,
                        std::string detail, std::string next);
void AddEvidence(v1::Finding& finding, absl::string_view label, absl::string_view text);

// Valid UTF-8 that cannot steer a terminal or forge a log line: other bytes are spelt "\x1b".
// Applying it twice changes nothing more.
std::string Printable(absl::string_view text);

// "250ms", "1.5s", "1m34s", "10m", "2h5m".
std::string FormatDuration(std::chrono::milliseconds duration);

// "gpu-[01-05,07],login", as Slurm reads it: sorted, without duplicates, and never cut short.
std::string CompressHosts(const std::vector<std::string>& hosts);

// The renderers take any report, also one from a peer.

// One line of bounded length, without a newline:
//   never_connected (EI0015): ranks 3,6-7 on n[1-2] (observed): DETAIL; LABEL: TEXT; next: NEXT
std::string RenderLine(const v1::Finding& finding);
// At most 24 lines, each with its newline.
std::string RenderText(const v1::Report& report, bool colour = false);
// One line, without a newline.
std::string RenderJson(const v1::Report& report);

}  // namespace muster::proto
