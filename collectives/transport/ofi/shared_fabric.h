// The one fabric that all communicators of a process share, so that a further communicator opens no
// endpoint and pins no memory.
#pragma once

#include <memory>
#include <mutex>

#include "absl/status/statusor.h"
#include "collectives/transport/ofi/attendant.h"
#include "collectives/transport/ofi/fabric.h"
#include "collectives/transport/ofi/nics.h"

namespace muster::collectives::ofi {

struct SharedFabric {
  std::mutex mutex;  // Guards `fabric`, its conduits, and all memory registered with its rails.
  std::unique_ptr<Fabric> fabric;
  std::unique_ptr<Attendant> attendant;
};

// The process's fabric for the query's host, provider, address and named rails. The first call
// opens it, and so the first query's place chooses the NICs. Any thread.
//
// Dropping the last reference closes the fabric, in bounded time. If a transfer is still under way,
// as with a silent peer, the fabric stays open for the process's next communicator.
absl::StatusOr<std::shared_ptr<SharedFabric>> ShareFabric(const NicQuery& query);

}  // namespace muster::collectives::ofi
