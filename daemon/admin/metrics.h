// Serves Prometheus metrics over HTTP.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "config/address.h"
#include "daemon/admin/bridge.h"

namespace muster::admin {

class MetricsServer {
 public:
  // Scrapers prove nothing, so jobs that have a secret are named only on a loopback address.
  static absl::StatusOr<std::unique_ptr<MetricsServer>> Start(const config::HostPort& address,
                                                              Bridge& bridge);
  // Close the bridge first, or this waits for a scrape in progress.
  virtual ~MetricsServer() = default;
};

}  // namespace muster::admin
