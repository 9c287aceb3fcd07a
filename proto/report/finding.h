// Making and reading findings. A finding stays a v1::Finding inside the process too, so that one
// from a later release, with a cause or a field that this release lacks, is passed on whole.
#pragma once

#include <optional>

#include "absl/strings/string_view.h"
#include "proto/report.pb.h"
#include "proto/report/cause.h"
#include "proto/report/rank_set.h"

namespace muster::proto {

// The values of v1::Finding::confidence.
namespace confidence {
inline constexpr char kObserved[] = "observed";
inline constexpr char kLikely[] = "likely";
inline constexpr char kUnknown[] = "unknown";
}  // namespace confidence

// The values of v1::Report::state.
namespace state {
inline constexpr char kJoining[] = "joining";
inline constexpr char kRunning[] = "running";
inline constexpr char kStuck[] = "stuck";
inline constexpr char kFailed[] = "failed";
inline constexpr char kFinished[] = "finished";
}  // namespace state

// The values of v1::Report::source. A report of release 0.1.0 has none.
namespace source {
inline constexpr char kRoot[] = "root";
inline constexpr char kObserver[] = "observer";
inline constexpr char kRank[] = "rank";
inline constexpr char kWitness[] = "witness";
}  // namespace source

// These make their text Printable. Without `advice`, the finding gets the cause's usual advice.
v1::Finding MakeFinding(Cause cause, const RankSet& suspects, absl::string_view confidence,
                        absl::string_view detail, absl::string_view advice = "");
void AddEvidence(v1::Finding& finding, absl::string_view label, absl::string_view text);
// For text that may hold a secret: a command, a stack, an exception, or a rank's output.
void AddConfidential(v1::Finding& finding, absl::string_view label, absl::string_view text);

inline bool HasCause(const v1::Finding& finding, Cause cause) {
  return finding.cause() == InfoOf(cause).name;
}

// Empty if the finding names nobody, or came from a peer with a malformed list of ranks.
RankSet SuspectsOf(const v1::Finding& finding);

// Takes out what only the job's user and administrators may see.
void Redact(v1::Report& report);

inline std::optional<uint32_t> UidOf(const v1::Report& report) {
  return report.has_uid() ? std::optional(report.uid()) : std::nullopt;
}

// When the job ended, or for a live one when the report was made.
inline double EndOf(const v1::Report& report) {
  return report.started_unix_seconds() + report.elapsed_seconds();
}

// Failed or finished.
inline bool HasEnded(const v1::Report& report) {
  return report.state() == state::kFailed || report.state() == state::kFinished;
}

}  // namespace muster::proto
