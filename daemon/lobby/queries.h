// Answers `muster` about an elastic job.
#pragma once

#include "daemon/lobby/core/lobby.h"
#include "proto/wire.pb.h"

namespace muster::lobby {

// NOT_FOUND, or for JOBS an empty list, if the query is about another job.
v1::Answer AnswerFrom(v1::Report report, const v1::Query& query);
// The same, and carries out an abort.
v1::Answer AnswerFrom(Lobby& lobby, const v1::Query& query, bool may_write, const Moment& now);

v1::Answer Refusal(v1::Answer::Error error, const char* message);

}  // namespace muster::lobby
