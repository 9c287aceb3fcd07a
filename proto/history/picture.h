// The parts of a v1::Picture that roots and observers make alike.
#pragma once

#include <functional>

#include "proto/wire.pb.h"

namespace muster::history {

// Hosts, states and arrivals, from the pages of `muster ranks` that `rows` gives by first rank.
v1::Picture DrawRanks(const std::function<v1::Answer(uint32_t)>& rows);
// Call it after DrawRanks.
void DrawPace(uint32_t rank, const v1::Pace& pace, v1::Picture& picture);
// Orders the picture's waits, and drops those past its limit.
void KeepLongestWaits(v1::Picture& picture);

// Takes out what only the job's user and administrators may see.
void Redact(v1::Picture& picture);
void Redact(v1::Answer& answer);

}  // namespace muster::history
