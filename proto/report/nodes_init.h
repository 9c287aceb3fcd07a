// The one kind of report that is about a job's launchers, and not about its ranks.
#pragma once

namespace muster::proto {

// The Report::init of the report on which nodes' torchrun have started.
inline constexpr char kNodesInit[] = "nodes";

}  // namespace muster::proto
