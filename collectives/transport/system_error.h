#pragma once

#include <cerrno>
#include <string>
#include <system_error>

#include "collectives/transport/transport.h"

namespace muster::collectives {

// Tells a limit of this process from a broken link.
inline LinkError SystemError(const std::string& call, int error) {
  LinkError result{.what = call + ": " + std::system_category().message(error)};
  if (error == EMFILE || error == ENFILE || error == ETOOMANYREFS) {
    result.advice = "raise the limit on open files (ulimit -n)";
  } else if (error == ENOMEM || error == ENOBUFS || error == ENOSPC) {
    result.advice = "free memory, or raise this process's limit on it (ulimit -v, or its cgroup's)";
  } else if (error == EFBIG) {
    result.advice = "raise the limit on file size (ulimit -f), which covers shared memory";
  } else if (error == EFAULT) {
    result.kind = Fault::Kind::kLocal;
  }
  if (!result.advice.empty()) result.kind = Fault::Kind::kResource;
  return result;
}

inline LinkError PeerClosed() { return {.what = "the peer closed its end"}; }

}  // namespace muster::collectives
