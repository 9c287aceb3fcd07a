// A libfabric.so.1 that passes every call on to the real library, and ends the process when a
// caller of the efa provider breaks a rule that the provider lets pass, or punishes only by chance.
// It also answers posts with spells of -FI_EAGAIN, which end only through reading the completion
// queue.
//
//   STRICT_FABRIC_REAL  the real library; default Debian's
//   STRICT_FABRIC_SEED  of the spells; default 1
//
// tests/unit/strict_fabric lists the rules, and breaks each.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <string>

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

}  // namespace muster::strict_fabric
