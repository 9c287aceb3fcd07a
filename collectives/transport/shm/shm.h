// Messages through shared memory. Each direction of a link is a ring of slots, which its sender
// makes when it first sends and passes over the Unix socket. The memory has no name, so nobody can
// unlink it, and it ends with its processes. A large lent payload that lies in a share is instead
// read where it lies.
#pragma once

#include <memory>

#include "collectives/options.h"
#include "collectives/transport/transport.h"

namespace muster::collectives {

std::unique_ptr<Transport> MakeShmTransport(const EngineOptions& options);

}  // namespace muster::collectives
