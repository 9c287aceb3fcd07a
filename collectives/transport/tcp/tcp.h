// Messages on a TCP stream, each a header and then its payload.
#pragma once

#include <memory>

#include "collectives/transport/transport.h"

namespace muster::collectives {

std::unique_ptr<Transport> MakeTcpTransport();

}  // namespace muster::collectives
