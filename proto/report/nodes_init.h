// The two kinds of report that are about a job's nodes, and not about its ranks.
#pragma once

namespace muster::proto {

// The Report::init of the report on which nodes' torchrun have started.
inline constexpr char kNodesInit[] = "nodes";
// That of a lobby's report on an elastic job, whose sizes count nodes.
inline constexpr char kRoundsInit[] = "rounds";

}  // namespace muster::proto
