// Serves proto/admin.proto, with gRPC's standard health checks and reflection.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "daemon/admin/bridge.h"
#include "daemon/agent/config.h"
#include "daemon/rpc/server.h"

namespace muster::admin {

// Listens on admin.socket, which only the daemon's user and root can open, and on admin.listen,
// which admits only holders of the cluster key. Returns null if `config` has neither. Close the
// bridge before the server is destroyed, or that waits for the calls in progress.
absl::StatusOr<std::unique_ptr<rpc::Server>> StartGrpcServer(const agent::Config::Fixed& config,
                                                             const rpc::Tls& identity,
                                                             Bridge& bridge);

}  // namespace muster::admin
