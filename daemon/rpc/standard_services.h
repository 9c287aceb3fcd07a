#pragma once

#include "daemon/rpc/server.h"

namespace muster::rpc {

// Adds gRPC's health service, and reflection on all the services in `methods`.
void AddStandardServices(Methods& methods);

}  // namespace muster::rpc
