// How much a log says. Every layer uses this one type.
#pragma once

#include <cstdint>

namespace muster::config {

// The values are those of muster_log_level in the C API.
enum class LogLevel : uint8_t { kError, kWarn, kInfo, kTrace };

}  // namespace muster::config
