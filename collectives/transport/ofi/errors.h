// libfabric's failures as statuses that say what to do next.
#pragma once

#include <rdma/fabric.h>

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace muster::collectives::ofi {

inline constexpr char kEfaProvider[] = "efa";

absl::Status WithAdvice(absl::Status status, absl::string_view advice);
std::string AdviceOf(const absl::Status& status);

// For a call that returned `code`: ResourceExhausted where a limit was met, else Internal.
absl::Status CallError(absl::string_view call, int64_t code);

// For an operation that completed in error: Unavailable where the path or the peer is at fault,
// else as CallError. `detail` is the provider's own text.
absl::Status CompletionError(const fi_info& nic, int error, int provider_error,
                             absl::string_view detail);

// What to check when the control connection works and nothing arrives over the fabric.
absl::string_view SilenceAdvice(bool efa);

}  // namespace muster::collectives::ofi
