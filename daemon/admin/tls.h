// Mutual TLS from the cluster key alone. The key gives a certificate authority's private key, so
// whoever holds it can issue certificates that the others accept, and it never crosses the network.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "daemon/rpc/tls.h"

namespace muster::admin {

// The name in every certificate, whatever the host.
inline constexpr const char* kTlsName = "musterd";

// Makes a fresh private key, and a certificate for it from the cluster key's authority.
absl::StatusOr<rpc::Tls> IssueTlsIdentity(absl::string_view cluster_key);

}  // namespace muster::admin
