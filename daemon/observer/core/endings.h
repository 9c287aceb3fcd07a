// How ranks have ended, and which of them ended first and not because of another.
#pragma once

#include "daemon/observer/core/wait_graph.h"

namespace muster::observer {

// The rank has ended with an error or a status other than 0, or has vanished in a call. A rank that
// has vanished between calls may have finished by _exit.
bool HasFailed(const RankView& rank);
// The same, or the rank has vanished between calls.
bool MayHaveFailed(const RankView& rank);
// One of the rank's calls failed, and it made no more.
bool GaveUp(const RankView& rank);
// The rank ended with a call in that group open or failed.
bool DiedIn(const RankView& rank, uint64_t group);
// The rank ended as one does that times out, is aborted by its library, or is cancelled.
bool MayFollowFromAStall(const RankView& rank);

// Of the ranks that have failed or are `awaited`; failing those, of all that have ended. Some rank
// must have ended.
Ranks FirstToEnd(const Scene& scene, const Ranks& awaited);
// For a rank that has ended; without the time.
v1::Ending EndingOf(const Scene& scene, uint32_t rank);
v1::Finding ExplainEnding(const Scene& scene, const WaitGraph& graph, const Ranks& ranks);

}  // namespace muster::observer
