// Decides a round's agreements, so that all nodes that keep their seats get the same answers.
#pragma once

#include <span>

#include "daemon/lobby/core/effects.h"

namespace muster::lobby {

// `seats` has the status of every node that still has its seat in `round`. A lobby before this one
// may have told some of them a decision, and that decision stands. In a round that is over, all
// further answers are no.
void Decide(v1::Decisions& decisions, std::span<const Frame::Status* const> seats, uint32_t round,
            bool over);

}  // namespace muster::lobby
