// IP addresses, and the choice of the one that a process advertises.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace muster::config {

enum class Family : uint8_t { kAny, kIpv4, kIpv6 };

struct HostPort {
  std::string host;  // A name, or an address without brackets.
  uint16_t port = 0;

  friend bool operator==(const HostPort&, const HostPort&) = default;
};

// Reads "host:port" or "[v6]:port". The port may be left out only when there is a default.
absl::StatusOr<HostPort> ParseHostPort(absl::string_view text, uint16_t default_port = 0);
std::string ToString(const HostPort& address);

// What the settings say about the interface to use.
struct InterfaceFilter {
  std::string ifname;  // Any form of MUSTER_SOCKET_IFNAME.
  std::string ip;      // HCCL_IF_IP.
  std::string source;  // The variable that gave `ifname` or `ip`; empty when neither is set.
  Family family = Family::kAny;
  std::string family_source;  // The variable that gave `family`.

  // Such as "NCCL_SOCKET_IFNAME=eth0".
  [[nodiscard]] std::string Setting() const { return source + "=" + ip + ifname; }
  [[nodiscard]] bool IsNccls() const { return source.starts_with("NCCL_"); }
  // A list such as "^lo,docker" only rules interfaces out, so the route to the root still chooses
  // among the rest.
  [[nodiscard]] bool LeavesChoiceToRoute() const {
    return ip.empty() && (ifname.empty() || ifname.starts_with('^'));
  }
};

// InvalidArgument unless the text has one of the forms of MUSTER_SOCKET_IFNAME.
absl::Status CheckIfname(absl::string_view text);

bool IsIpAddress(absl::string_view text);
// Whether `host` is a loopback address, or "localhost".
bool IsLoopbackHost(absl::string_view host);
// Whether `text` is an IPv6 link-local address, which needs a zone such as %eth0 to be of use.
bool NeedsZone(absl::string_view text);
bool IsHostNameCharacter(char c);

struct Interface {
  std::string name;
  std::string ip;
  int mtu = 0;
  bool has_carrier = true;
  bool has_default_route = false;
};

// One entry for each address of each interface that is up.
absl::StatusOr<std::vector<Interface>> ListInterfaces();

struct AddressChoice {
  Interface interface;
  std::string why;  // For logs: "the source of the route to the root".
  // Set when the family matched nothing, and was ignored.
  std::string warning;
};

// Chooses the address to advertise. An interface that `filter` names comes first. Otherwise the
// choice is `routed_ip`, the source address of the route to the root, if `filter` allows it.
// Failing that, ordinary interfaces beat container bridges, link-local addresses and loopback, and
// the one with the default route beats its equals. An error names the setting and the host's
// interfaces.
absl::StatusOr<AddressChoice> ChooseAddress(const std::vector<Interface>& interfaces,
                                            const InterfaceFilter& filter,
                                            absl::string_view routed_ip);

}  // namespace muster::config
