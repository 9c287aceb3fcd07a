// Serves proto/admin.proto, with gRPC's standard health checks and reflection.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "daemon/admin/bridge.h"
#include "daemon/admin/tls.h"
#include "daemon/agent/config.h"

namespace muster::admin {

class GrpcServer {
 public:
  // On a Unix socket that only the daemon's user and root can open, and where the config says so
  // on a port that only holders of the cluster key can. Null if it names neither.
  static absl::StatusOr<std::unique_ptr<GrpcServer>> Start(const agent::Config::Fixed& config,
                                                           const TlsIdentity& identity,
                                                           Bridge& bridge);
  // Close the bridge first, or this waits for the calls in progress.
  virtual ~GrpcServer() = default;
};

}  // namespace muster::admin
