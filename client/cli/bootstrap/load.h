// A process that stands in for many hosts, speaking the real protocol over loopback. It is kept
// lean, so that what is measured is the root.
#pragma once

#include <cstdint>

#include "client/cli/bootstrap/cluster.h"
#include "proto/net/loop.h"

namespace muster::cli::bootstrap {

struct LoadResult {
  net::Clock::time_point first_connect;
  // When its last host held the table or, with ranks missing, had been welcomed.
  net::Clock::time_point done;
  uint64_t table_bytes = 0;
  uint64_t wrong_tables = 0;
};

// Serves every `stride`th connection from `first`. On `control` it says that it is prepared, reads
// the root's port, writes its result, and then keeps its ranks alive until the socket closes.
void RunLoad(const Cluster& cluster, size_t first, size_t stride, int control);

// Accepts, checks proofs, reads hellos unparsed and sends the same bytes as a root: what loopback
// and the proofs cost by themselves. Returns once `stop` is readable.
void RunFloor(const Cluster& cluster, int listener, int stop);

}  // namespace muster::cli::bootstrap
