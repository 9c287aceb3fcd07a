// An elastic job has a report by its lobby, and one on each round by that round's observer or root.
#pragma once

#include "proto/wire.pb.h"

namespace muster::cli {

// The answer that tells more, with the lobby's story of the rounds. `of_round` may be about another
// job or an earlier round, or have no report.
v1::Answer CombineWithLobby(v1::Answer of_round, const v1::Report& lobby);

}  // namespace muster::cli
