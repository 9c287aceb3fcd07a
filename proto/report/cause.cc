#include "proto/report/cause.h"

#include <algorithm>
#include <iterator>

namespace muster::proto {
namespace {

constexpr CauseInfo kCauses[] = {
    {Cause::kPortInUse, "port_in_use", CauseKind::kLocal, "EI0019",
     "cannot listen: the port is in use", "", "widen MUSTER_PORT_RANGE, or end that program", true},
    {Cause::kResourceLimit, "resource_limit", CauseKind::kLocal, "", "ran into a resource limit",
     "", "raise `ulimit -n`", true},
    {Cause::kTransportUnavailable, "transport_unavailable", CauseKind::kLocal, "",
     "cannot use the transport", "", "read that rank's own output", true},
    {Cause::kRootUnreachable, "root_unreachable", CauseKind::kPeer, "EI0015",
     "cannot reach the root", "",
     "check that the root's process was started and still runs, and the path to it", false},
    {Cause::kUnauthorized, "unauthorized", CauseKind::kMismatch, "",
     "could not prove the job's secret", "", "give every rank the same token or root info", false},
    {Cause::kStaleAttempt, "stale_attempt", CauseKind::kAborted, "",
     "belongs to an earlier attempt", "belong to an earlier attempt",
     "nothing: this process is left over from the earlier attempt, and should end", false},
    {Cause::kLate, "late", CauseKind::kTimeout, "", "arrived too late", "",
     "find what delayed it, or raise MUSTER_CONNECT_TIMEOUT", true},
    {Cause::kNeverConnected, "never_connected", CauseKind::kPeer, "EI0015", "has not connected",
     "have not connected", "check that they were launched and can reach the root", true},
    {Cause::kDuplicateRank, "duplicate_rank", CauseKind::kMismatch, "", "is claimed more than once",
     "are claimed more than once",
     "give each process its global rank, not its local rank; two jobs need two names", false},
    {Cause::kSizeMismatch, "size_mismatch", CauseKind::kMismatch, "", "declares another world size",
     "declare another world size", "give every rank the same world size", false},
    {Cause::kVersionMismatch, "version_mismatch", CauseKind::kMismatch, "", "runs another version",
     "run another version", "run one release on every rank", true},
    {Cause::kSettingMismatch, "setting_mismatch", CauseKind::kMismatch, "", "has other settings",
     "have other settings", "give every rank the same settings", false},
    {Cause::kNotStarted, "not_started", CauseKind::kPeer, "EI0015", "has not started",
     "have not started", "check the launcher's log; under `muster run` the two can be told apart",
     true},
    {Cause::kNotJoining, "not_joining", CauseKind::kPeer, "EI0015", "runs but has not called init",
     "run but have not called init",
     "see what it is doing before init: its output, or a stack trace", true},
    {Cause::kCannotReachRoot, "cannot_reach_root", CauseKind::kPeer, "EI0015",
     "cannot reach the root", "",
     "check routes, firewalls and MUSTER_SOCKET_IFNAME on that host, or exclude it", true},
    {Cause::kWrongJob, "wrong_job", CauseKind::kPeer, "EI0015", "is joining another job",
     "are joining another job",
     "give it the same MUSTER_JOB, MUSTER_ROOT and token as the other ranks", false},
    {Cause::kHostSilent, "host_silent", CauseKind::kPeer, "EI0015",
     "is missing and its host is silent", "are missing and their hosts are silent",
     "check that the host is up and on the network, or exclude it", true},
    {Cause::kExited, "exited", CauseKind::kPeer, "", "exited", "", "read that rank's own output",
     true},
    {Cause::kStopped, "stopped", CauseKind::kPeer, "", "is stopped", "are stopped",
     "resume it with kill -CONT, or find what stopped it", true},
    {Cause::kSilent, "silent", CauseKind::kPeer, "", "has gone silent", "have gone silent",
     "look at the process and its host", true},
    {Cause::kLinkDown, "link_down", CauseKind::kPeer, "", "has a link down", "have a link down",
     "check the path between them with `muster preflight`", true},
    {Cause::kLinkSlow, "link_slow", CauseKind::kPeer, "", "has a slow link", "have a slow link",
     "check the path between them with `muster preflight`", true},
    {Cause::kStraggler, "straggler", CauseKind::kPeer, "", "keeps the others waiting",
     "keep the others waiting", "see what they are doing: their output, or a stack trace", true},
    {Cause::kSlow, "slow", CauseKind::kPeer, "", "is steadily late", "are steadily late",
     "compare its data loading, its share of the work, and its host's load with its peers'", true},
    {Cause::kTransportStalled, "transport_stalled", CauseKind::kPeer, "",
     "waits in a call that all have entered", "wait in a call that all have entered",
     "look at the devices and the network: nvidia-smi, dmesg, NCCL_DEBUG=INFO, muster preflight",
     false},
    {Cause::kCollectiveMismatch, "collective_mismatch", CauseKind::kMismatch, "",
     "made a different call", "", "make every rank issue the same calls in the same order", false},
    {Cause::kLocalError, "local_error", CauseKind::kLocal, "", "failed locally", "",
     "read that rank's own output", true},
    {Cause::kAborted, "aborted", CauseKind::kAborted, "", "aborted", "",
     "read that rank's own output", false},
    {Cause::kCancelled, "cancelled", CauseKind::kAborted, "", "was cancelled", "were cancelled",
     "ask the scheduler or the launcher why: a time limit, a preemption, or a user", false},
};

constexpr bool IsIndexedByCause() {
  for (size_t i = 0; i < std::size(kCauses); ++i) {
    if (static_cast<size_t>(kCauses[i].cause) != i) return false;
  }
  return kCauses[std::size(kCauses) - 1].cause == Cause::kCancelled;
}
static_assert(IsIndexedByCause());

}  // namespace

const CauseInfo& InfoOf(Cause cause) { return kCauses[static_cast<size_t>(cause)]; }

const CauseInfo* FindCause(absl::string_view name) {
  const auto* found = std::ranges::find(kCauses, name, &CauseInfo::name);
  return found == std::end(kCauses) ? nullptr : found;
}

}  // namespace muster::proto
