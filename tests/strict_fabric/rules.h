// A stand-in for libfabric.so.1 that offers a provider named efa, and holds its callers to the
// rules that EFA has and software providers forgive. Other providers are the real library's.
//
//   STRICT_FABRIC_NICS     how many NICs there are; default 1
//   STRICT_FABRIC_SEED     of delays, reordering and spells of -FI_EAGAIN; default 1
//   STRICT_FABRIC_ADDRESS  the IPv4 address over which data really travels; default 127.0.0.1
//   STRICT_FABRIC_REAL     the real library; default Debian's
//   STRICT_FABRIC_FAULT    one of:
//     silent       nothing is delivered, as when the security group lacks its rule
//     impatient    an unanswered send fails after half a second, not after a minute
//     device       the event queue reports an error
//     memlock      registrations count against RLIMIT_MEMLOCK
//     legacy_fork  the kernel is older than 5.13
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>

namespace muster::strict_fabric {

// Ends the process if a rule is broken, so that no caller can overlook it.
inline void Require(bool kept, const char* violation) {
  if (kept) return;
  std::fprintf(stderr, "strict fabric: %s\n", violation);
  std::abort();
}

inline std::string Setting(const char* name, const char* otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : otherwise;
}

inline bool FaultIs(std::string_view fault) { return Setting("STRICT_FABRIC_FAULT", "") == fault; }

inline constexpr size_t kInjectBytes = 4096;
inline constexpr size_t kQueueSize = 64;
// A larger send completes only once it is matched.
inline constexpr size_t kMediumBytes = size_t{64} << 10;

}  // namespace muster::strict_fabric
