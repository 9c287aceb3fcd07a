// Links over libfabric's reliable datagram endpoints, written to the rules of AWS EFA.
#pragma once

#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "collectives/options.h"
#include "collectives/transport/transport.h"

namespace muster::collectives {

// Starts loading libfabric in the background. An empty provider means efa.
void PreloadOfi(const std::string& provider);

// Opens this rank's NICs. Unavailable if the provider has none here.
absl::StatusOr<std::unique_ptr<Transport>> MakeOfiTransport(const EngineOptions& options);

// Opens the NICs that a lone rank would, sends nothing, and says what was found.
absl::StatusOr<std::string> ProbeOfi(const std::string& provider);

// What to do about a failure of this transport; empty for any other status.
std::string OfiAdvice(const absl::Status& status);

}  // namespace muster::collectives
