// Finds the socket of this host's musterd.
#pragma once

#include <unistd.h>

#include <string>

#include "config/settings.h"

namespace muster::client {

// The first of the settings' daemon sockets that exists, or "".
inline std::string FindDaemonSocket(const config::Settings& settings) {
  for (const std::string& path : settings.daemon_sockets) {
    if (path.starts_with('@') || access(path.c_str(), F_OK) == 0) return path;
  }
  return "";
}

}  // namespace muster::client
