#include "daemon/root/core/job_names.h"

#include <algorithm>

#include "config/settings.h"

namespace muster::root {

JobNames::JobNames(const std::string& address, bool daemon) : daemon_(daemon) {
  if (const auto own = config::ParseHostPort(address); own.ok()) port_ = own->port;
}

void JobNames::Serve(const std::string& name) {
  if (name.empty()) return;
  served_.insert(Canonical(name));
  const auto address = config::ParseRoot(name);
  if (unnamed_.empty() && address.ok() && std::ranges::count(address->ports, port_) != 0) {
    unnamed_ = name;
  }
}

bool JobNames::Serves(const std::string& name) const {
  return served_.empty() || served_.contains(Canonical(name));
}

std::string JobNames::Canonical(const std::string& name) const {
  if (served_.contains(name) || name.find(':') == std::string::npos) return name;
  const auto address = config::ParseRoot(name);
  if (!address.ok()) return name;
  if (address->hosted) return daemon_ ? "musterd://" : name;
  const auto own = config::ParseRoot(unnamed_);
  if (!own.ok()) return name;
  // A single port may have been forwarded to this one. But a rank with another range of ports is
  // only passing by, in search of its own root.
  const bool forwarded = address->ports.size() == 1 && own->ports.size() == 1;
  return forwarded || address->ports == own->ports ? unnamed_ : name;
}

}  // namespace muster::root
