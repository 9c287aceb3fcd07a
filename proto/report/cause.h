// The causes that a finding can name, and the one table of what each means.
// docs/troubleshooting.md has an entry for every cause.
#pragma once

#include <cstdint>

#include "absl/strings/string_view.h"

namespace muster::proto {

enum class Cause : uint8_t {
  kPortInUse,
  kResourceLimit,
  kTransportUnavailable,
  kRootUnreachable,
  kUnauthorized,
  kStaleAttempt,
  kLate,
  kNeverConnected,
  kDuplicateRank,
  kSizeMismatch,
  kVersionMismatch,
  kSettingMismatch,
  kNotStarted,
  kNotJoining,
  kCannotReachRoot,
  kWrongJob,
  kHostSilent,
  kExited,
  kStopped,
  kSilent,
  kLinkDown,
  kLinkSlow,
  kStraggler,
  kSlow,
  kTransportStalled,
  kCollectiveMismatch,
  kLocalError,
  kAborted,
  kCancelled,
};

// Decides the status that a failed call returns to the user.
enum class CauseKind : uint8_t {
  kPeer,      // Something happened to a rank or a link.
  kLocal,     // A rank met an error of its own. To the other ranks, that is kPeer.
  kMismatch,  // The ranks disagree.
  kTimeout,
  kAborted,
};

struct CauseInfo {
  Cause cause;
  absl::string_view name;  // In reports, logs and metrics, so it never changes.
  CauseKind kind;
  absl::string_view hccl_code;  // Empty where HCCL has no such error.
  absl::string_view of_one;     // The words that follow "Rank 3".
  absl::string_view of_many;    // The words that follow "Ranks 3-4", where they differ.
  absl::string_view advice;     // For a finding that has no more particular advice.
  bool may_be_the_hosts_fault;  // False where excluding the suspects' hosts cannot help.
};

const CauseInfo& InfoOf(Cause cause);
// Null for a name that only a later release knows.
const CauseInfo* FindCause(absl::string_view name);

}  // namespace muster::proto
