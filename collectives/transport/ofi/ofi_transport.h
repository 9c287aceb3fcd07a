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

// Opens this rank's NICs, unless the process has already. Unavailable if the provider has none
// here.
absl::StatusOr<std::unique_ptr<Transport>> MakeOfiTransport(const EngineOptions& options);

// The start of the warning that an EFA link logs, once, when a NIC has long given no answer. The
// names of the link's two NICs follow.
inline constexpr char kSilentNicWarning[] = "nothing has passed for 1 s between ";

struct OfiProbe {
  std::string description;  // libfabric's version, the provider and the rails.
  bool efa = false;
  bool rdma = false;
};
// Opens the NICs that a lone rank would, which on EFA is all of them, and sends nothing.
absl::StatusOr<OfiProbe> ProbeOfi(const std::string& provider);

// What to do about a failure of this transport; empty for any other status.
std::string OfiAdvice(const absl::Status& status);

}  // namespace muster::collectives
