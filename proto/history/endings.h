// How the processes of a run ended. A root, an observer and a wrapper each see a part of that.
#pragma once

#include "proto/report.pb.h"

namespace muster::history {

using Endings = google::protobuf::RepeatedPtrField<v1::Ending>;

inline constexpr int kMaxEndings = 64;
// For a rank that has finished while others wait for it.
inline constexpr char kAdviceAfterEarlyExit[] =
    "give every rank the same number of batches, or use DDP's join";

// Merges `ending` with what is known of that rank, and keeps the earliest kMaxEndings.
void AddEnding(v1::Ending ending, Endings& endings);
// Null if there is none.
const v1::Ending* FindEnding(const Endings& endings, uint32_t rank);

// Somebody has seen more than that the process is gone.
bool IsKnown(const v1::Ending& ending);
// The process was told to end, as opposed to having failed by itself.
bool IsCancel(const v1::Ending& ending);
// "SIGTERM", for an ending that IsCancel.
std::string CancelSignalOf(const v1::Ending& ending);
// The exception says only that another rank, or the way to it, has failed.
bool IsReaction(const v1::Ending& ending);

// Adds what `ending` tells to the evidence of an `exited` finding, in place of what an earlier call
// has added, and notes whether the fault would follow the job to another host.
void Quote(const v1::Ending& ending, v1::Finding& finding);

// Puts the report's endings into its timeline, in place of what an earlier call has put there.
void AddEndingsToTimeline(v1::Report& report);

}  // namespace muster::history
