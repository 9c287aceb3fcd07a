// Serves Prometheus metrics over HTTP.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "config/address.h"
#include "daemon/admin/bridge.h"
#include "daemon/admin/http_server.h"

namespace muster::admin {

// A scraper is not authenticated, so jobs with a secret appear only if `address` is loopback. Close
// the bridge before the server is destroyed, or that waits for a scrape in progress.
absl::StatusOr<std::unique_ptr<HttpServer>> ServeMetrics(const config::HostPort& address,
                                                         Bridge& bridge);

}  // namespace muster::admin
