// Sends one query to one party, as it is.
#pragma once

#include "client/cli/query/search.h"
#include "proto/net/target.h"

namespace muster::cli {

v1::Query MakeQuery(v1::Query::Kind kind);
// To the report's run. Which of its inits matters is best known to whoever is asked next.
void Narrow(v1::Query& query, const v1::Report& report);

// An answer's own error becomes the status. Unavailable means that nobody answered.
absl::StatusOr<v1::Answer> Exchange(const net::Target& target, const net::Credentials& credentials,
                                    const v1::Query& query, std::chrono::milliseconds timeout);
absl::StatusOr<v1::Answer> AskRoot(const Search& search, const config::RootAddress& root,
                                   const v1::Query& query);
absl::StatusOr<v1::Answer> AskDaemon(const Search& search, const v1::Query& query);
// Nobody answered, or the one who did knows no such job, so another party may be worth asking.
bool IsUnfound(const absl::Status& status);

}  // namespace muster::cli
