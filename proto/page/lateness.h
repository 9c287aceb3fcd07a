// Charts of how late each rank is: in joining the job, and for its calls.
#pragma once

#include "proto/page/fields.h"
#include "proto/page/rank_index.h"
#include "proto/wire.pb.h"

namespace muster::page {

// One chart for each measure that `picture` has of at least two ranks.
Fields::List LatenessCharts(const v1::Picture& picture, const RankIndex& index);

}  // namespace muster::page
