// Puts a failed run's first cause first, and makes consequences of what a launcher or a cancel did.
#pragma once

#include "proto/wire.pb.h"

namespace muster::history {

// Revises the findings and the timeline in the light of the report's endings and stall. A later
// call, after more endings have been added, revises what an earlier one has decided.
void PutFirstCauseFirst(v1::Report& report);

// Makes a post-mortem of the last report on a live run, whose author has gone without another word.
void MarkLost(v1::Report& report);
// The report has been through MarkLost, and no ending has explained it since.
bool IsLost(const v1::Report& report);

// The finding for an ABORT query.
v1::Finding ExplainAbort(const v1::Query& query);
// Whether a stall before this failure may turn out to be its cause.
bool MayFollowFromAStall(const v1::Finding& failure);

}  // namespace muster::history
