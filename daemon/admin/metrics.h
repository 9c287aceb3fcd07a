// Serves Prometheus metrics over HTTP.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "config/address.h"
#include "daemon/admin/bridge.h"

namespace muster::admin {

class MetricsServer {
 public:
  // A scraper is not authenticated, so jobs with a secret appear only if `address` is loopback.
  static absl::StatusOr<std::unique_ptr<MetricsServer>> Start(const config::HostPort& address,
                                                              Bridge& bridge);
  // Close the bridge first, or the destructor waits for a scrape in progress.
  virtual ~MetricsServer() = default;
};

}  // namespace muster::admin
