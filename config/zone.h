// The interface on which a link-local root is to be reached.
#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace muster::config {

// The zone that is written in `host`, else `advertised_on`, else this host's only interface with a
// link-local address. `advertised_on` is the interface of a link-local address that the settings
// choose, or empty. InvalidArgument if that gives no interface of this host.
absl::StatusOr<std::string> ZoneOfRoot(const std::string& host, std::string advertised_on);

}  // namespace muster::config
