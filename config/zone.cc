#include "config/zone.h"

#include <net/if.h>

#include <set>

#include "absl/strings/str_cat.h"
#include "config/address.h"
#include "config/text.h"

namespace muster::config {

absl::StatusOr<std::string> ZoneOfRoot(const std::string& host, std::string advertised_on) {
  const size_t mark = host.find('%');
  std::string zone = mark == std::string::npos ? std::move(advertised_on) : host.substr(mark + 1);
  if (zone.empty()) {
    const auto interfaces = ListInterfaces();
    if (!interfaces.ok()) return interfaces.status();
    std::set<std::string> names;
    for (const Interface& interface : *interfaces) {
      if (NeedsZone(interface.ip)) names.insert(interface.name);
    }
    if (names.size() == 1) zone = *names.begin();
  }
  // A zone may also be an interface's index.
  if (if_nametoindex(zone.c_str()) != 0 || ParseInteger(zone, 1, INT32_MAX).ok()) return zone;
  return absl::InvalidArgumentError(absl::StrCat(
      "the root's address ", Quote(host),
      " is link-local, and needs the name of this host's interface on that link: write it after a "
      "% in the address, as in [fe80::1%eth0], or in MUSTER_SOCKET_IFNAME"));
}

}  // namespace muster::config
