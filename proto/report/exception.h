// What the text of a rank's uncaught exception says about whose fault the failure is.
#pragma once

#include <cstdint>

#include "absl/strings/string_view.h"

namespace muster::proto {

enum class ExceptionKind : uint8_t {
  kScript,    // It would follow the job to any host.
  kHardware,  // It may be the host's fault.
  kReaction,  // It says only that another rank, or the way to that rank, has failed.
};

ExceptionKind KindOf(absl::string_view exception);

// What stands in for an exception that the reader may not see. It is of the same kind.
absl::string_view Hide(absl::string_view exception);
bool IsHidden(absl::string_view exception);

}  // namespace muster::proto
