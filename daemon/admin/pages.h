// Serves the pages over HTTP: the overview at /, and a job at /job?name=NAME.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "config/address.h"
#include "daemon/admin/bridge.h"
#include "daemon/admin/http_server.h"

namespace muster::admin {

// A viewer is not authenticated, so jobs with a secret appear only if `address` is loopback, and
// nothing confidential ever does. Close the bridge before the server is destroyed, or that waits
// for a request in progress.
absl::StatusOr<std::unique_ptr<HttpServer>> ServePages(const config::HostPort& address,
                                                       const std::string& host_id, Bridge& bridge);

}  // namespace muster::admin
