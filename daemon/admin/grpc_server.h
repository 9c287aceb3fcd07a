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
  // Listens on admin.socket, which only the daemon's user and root can open, and on admin.listen,
  // which admits only holders of the cluster key. Returns null if `config` has neither.
  static absl::StatusOr<std::unique_ptr<GrpcServer>> Start(const agent::Config::Fixed& config,
                                                           const TlsIdentity& identity,
                                                           Bridge& bridge);
  // Close the bridge first, or the destructor waits for the calls in progress.
  virtual ~GrpcServer() = default;
};

}  // namespace muster::admin
