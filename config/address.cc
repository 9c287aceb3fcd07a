#include "config/address.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <memory>
#include <tuple>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "config/text.h"

namespace muster::config {
namespace {

constexpr size_t kMaxHostBytes = 253;
// NCCL tests IFF_RUNNING, which the kernel sets up to a second after IFF_LOWER_UP (0x10000).
constexpr unsigned kCarrierFlags = IFF_RUNNING | 0x10000;

struct Ip {
  Family family = Family::kAny;  // Stays kAny if the text was not an address.
  std::array<uint8_t, 16> bytes{};

  friend bool operator==(const Ip&, const Ip&) = default;
};

// Ignores an IPv6 zone such as %eth0, and reads an IPv4-mapped address as IPv4.
Ip ParseIp(absl::string_view text) {
  if (absl::StrContains(text, '.')) absl::ConsumePrefix(&text, "::ffff:");
  if (absl::StrContains(text, ':')) text = text.substr(0, text.find('%'));
  const std::string terminated(text);
  Ip ip;
  if (inet_pton(AF_INET, terminated.c_str(), ip.bytes.data()) == 1) {
    ip.family = Family::kIpv4;
  } else if (inet_pton(AF_INET6, terminated.c_str(), ip.bytes.data()) == 1) {
    ip.family = Family::kIpv6;
  }
  return ip;
}

struct Subnet {
  Ip base;
  int bits = 0;

  [[nodiscard]] bool Contains(const Ip& ip) const {
    for (int bit = 0; bit < bits; ++bit) {
      if (((ip.bytes[bit / 8] ^ base.bytes[bit / 8]) & (0x80 >> (bit % 8))) != 0) return false;
    }
    return ip.family == base.family;
  }
};

std::optional<Subnet> ParseSubnet(absl::string_view text) {
  const std::pair<absl::string_view, absl::string_view> parts =
      absl::StrSplit(text, absl::MaxSplits('/', 1));
  const Ip base = ParseIp(parts.first);
  const auto bits = ParseInteger(parts.second, 0, base.family == Family::kIpv4 ? 32 : 128);
  if (base.family == Family::kAny || !bits.ok()) return std::nullopt;
  return Subnet{base, static_cast<int>(*bits)};
}

bool InSubnet(absl::string_view ip, absl::string_view cidr) {
  const std::optional<Subnet> subnet = ParseSubnet(cidr);
  return subnet && subnet->Contains(ParseIp(ip));
}

// A parsed MUSTER_SOCKET_IFNAME. As in NCCL, a leading '^' or '=' applies to every item.
struct IfnameRule {
  explicit IfnameRule(absl::string_view text)
      : exclude(absl::ConsumePrefix(&text, "^")), exact(absl::ConsumePrefix(&text, "=")) {
    for (const absl::string_view item : absl::StrSplit(text, ',', absl::SkipWhitespace())) {
      items.push_back(Trim(item));
    }
  }

  // Nothing if the rule refuses `interface`. Else the index of the item that names it, or 0.
  [[nodiscard]] std::optional<size_t> Admit(const Interface& interface) const {
    const auto match = std::ranges::find_if(items, [&](absl::string_view item) {
      if (absl::StrContains(item, '/')) return InSubnet(interface.ip, item);
      if (IsIpAddress(item)) return ParseIp(item) == ParseIp(interface.ip);
      return exact ? interface.name == item : absl::StartsWith(interface.name, item);
    });
    if ((match != items.end()) == exclude) return std::nullopt;
    return exclude ? 0 : match - items.begin();
  }

  bool exclude;
  bool exact;
  std::vector<absl::string_view> items;
};

// How likely other hosts are to reach an address, from the most likely to the least.
enum class Reach : uint8_t { kOrdinary, kBridge, kLinkLocal, kLoopback, kNeedsZone };

Reach ReachOf(const Interface& interface) {
  if (NeedsZone(interface.ip)) return Reach::kNeedsZone;
  if (IsLoopbackHost(interface.ip)) return Reach::kLoopback;
  if (InSubnet(interface.ip, "169.254.0.0/16")) return Reach::kLinkLocal;
  for (const char* prefix : {"docker", "br-", "virbr", "cni", "podman", "lxcbr", "lxdbr"}) {
    if (absl::StartsWith(interface.name, prefix)) return Reach::kBridge;
  }
  return Reach::kOrdinary;
}

// The best address that `rule` and `family` admit, or null. `order` below lists what counts, from
// the most important to the least.
const Interface* Best(const std::vector<Interface>& interfaces, const IfnameRule& rule,
                      Family family, const Ip& routed) {
  const auto route =
      std::ranges::find(interfaces, routed, [](const Interface& each) { return ParseIp(each.ip); });
  const Family liked = routed.family == Family::kAny ? Family::kIpv4 : routed.family;
  const Interface* best = nullptr;
  std::tuple<bool, bool, size_t, bool, Reach, bool, bool, ptrdiff_t, bool> best_order;
  for (const Interface& interface : interfaces) {
    const Ip ip = ParseIp(interface.ip);
    const std::optional<size_t> place = rule.Admit(interface);
    if (!place || (family != Family::kAny && ip.family != family)) continue;
    const Reach reach = ReachOf(interface);
    const bool on_route =
        rule.exclude && route != interfaces.end() && route->name == interface.name;
    const auto position =
        std::ranges::find(interfaces, interface.name, &Interface::name) - interfaces.begin();
    const bool by_default = rule.exclude && interface.has_default_route;
    const std::tuple order(!interface.has_carrier, reach == Reach::kNeedsZone, *place, !on_route,
                           reach, ip.family != liked, !by_default, position, ip != routed);
    if (best == nullptr || order < best_order) {
      best = &interface;
      best_order = order;
    }
  }
  return best;
}

absl::Status NoMatch(absl::string_view what, const std::vector<Interface>& interfaces,
                     const InterfaceFilter& filter) {
  const std::string candidates =
      absl::StrJoin(interfaces, ", ", [](std::string* out, const Interface& interface) {
        absl::StrAppend(out, interface.name, " ", interface.ip,
                        interface.has_carrier ? "" : " (no carrier)");
      });
  const std::string kind = filter.family == Family::kAny
                               ? "an address"
                               : absl::StrCat("an IPv", filter.family == Family::kIpv4 ? 4 : 6,
                                              " address (", filter.family_source, ")");
  return absl::InvalidArgumentError(absl::StrCat(what, " no interface that is up and has ", kind,
                                                 "; this host has ",
                                                 candidates.empty() ? "none" : candidates));
}

// Nearly every host has a loopback and a link-local address of each family. A route in the other
// family beats those. `best` is the host's best address in the filter's family, or null.
bool RouteBeatsFamily(const Ip& routed, const Interface* best, const InterfaceFilter& filter) {
  return routed.family != Family::kAny && filter.family != Family::kAny &&
         routed.family != filter.family && (best == nullptr || ReachOf(*best) != Reach::kOrdinary);
}

absl::StatusOr<AddressChoice> ChooseUnfiltered(const std::vector<Interface>& interfaces,
                                               const InterfaceFilter& filter,
                                               absl::string_view routed_ip) {
  const Family family = filter.family;
  const Ip routed = ParseIp(routed_ip);
  const Interface* best = Best(interfaces, IfnameRule("^"), family, routed);
  const bool suits = family == Family::kAny || family == routed.family;
  if ((routed.family != Family::kAny && suits) || RouteBeatsFamily(routed, best, filter)) {
    const auto found = std::ranges::find(interfaces, routed,
                                         [](const Interface& each) { return ParseIp(each.ip); });
    return AddressChoice{
        found != interfaces.end() ? *found : Interface{"", std::string(routed_ip)},
        "the source of the route to the root",
        suits ? ""
              : absl::StrCat(filter.family_source, " asks for IPv", family == Family::kIpv4 ? 4 : 6,
                             ", in which neither the root nor this host has an ordinary address; "
                             "ignoring it")};
  }
  if (best == nullptr) return NoMatch("there is", interfaces, filter);
  return AddressChoice{*best, ReachOf(*best) == Reach::kOrdinary
                                  ? (best->has_default_route ? "it has the default route"
                                                             : "the first ordinary interface")
                                  : "the best there is: this host has no ordinary interface"};
}

int ReadMtu(const char* name) {
  ifreq request{};
  absl::string_view(name).copy(request.ifr_name, IFNAMSIZ - 1);
  const int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  if (fd < 0) return 0;
  const int result = ioctl(fd, SIOCGIFMTU, &request);
  close(fd);
  return result == 0 ? request.ifr_mtu : 0;
}

bool IsHostName(absl::string_view text) {
  return !text.empty() && text.size() <= kMaxHostBytes &&
         std::ranges::all_of(text, IsHostNameCharacter);
}

// The interface of the first IPv4 default route, or empty.
std::string DefaultRouteInterface() {
  std::ifstream routes("/proc/thread-self/net/route");
  for (std::string line; std::getline(routes, line);) {
    const std::vector<std::string> fields = absl::StrSplit(line, '\t');
    if (fields.size() > 7 && fields[7] == "00000000") return fields[0];  // Field 7 is the mask.
  }
  return "";
}

}  // namespace

bool IsIpAddress(absl::string_view text) { return ParseIp(text).family != Family::kAny; }

bool IsLoopbackHost(absl::string_view host) {
  return InSubnet(host, "127.0.0.0/8") || InSubnet(host, "::1/128") ||
         absl::EqualsIgnoreCase(host, "localhost");
}

bool NeedsZone(absl::string_view text) { return InSubnet(text, "fe80::/10"); }

bool IsHostNameCharacter(char c) { return absl::ascii_isalnum(c) || absl::StrContains("-._", c); }

absl::StatusOr<HostPort> ParseHostPort(absl::string_view text, uint16_t default_port) {
  text = Trim(text);
  const auto error = [text](absl::string_view why) {
    return absl::InvalidArgumentError(
        absl::StrCat(Quote(text), " ", why, "; write host:port or [v6]:port"));
  };
  absl::string_view host = text.substr(0, text.find(':'));
  absl::string_view rest = text.substr(host.size());
  if (absl::StartsWith(text, "[")) {
    const size_t close = text.find(']');
    if (close == absl::string_view::npos) return error("lacks a closing bracket");
    host = text.substr(1, close - 1);
    rest = text.substr(close + 1);
    if (!IsIpAddress(host)) return error("has no IP address in its brackets");
  } else if (std::ranges::count(text, ':') > 1) {
    return error("has more than one colon");
  } else if (host = Trim(host); !IsHostName(host)) {
    return error("has no valid host");
  }
  // The resolver would take a port without its host for an IPv4 address.
  if (std::ranges::all_of(text, absl::ascii_isdigit)) return error("is only a number");
  if (rest.empty() && default_port != 0) return HostPort{std::string(host), default_port};
  if (!absl::ConsumePrefix(&rest, ":")) return error("has no port");
  const auto port = ParseInteger(rest, 1, UINT16_MAX);
  if (!port.ok()) return error("has no port from 1 to 65535");
  return HostPort{std::string(host), static_cast<uint16_t>(*port)};
}

std::string ToString(const HostPort& address) {
  if (absl::StrContains(address.host, ':')) {
    return absl::StrCat("[", address.host, "]:", address.port);
  }
  return absl::StrCat(address.host, ":", address.port);
}

absl::Status CheckIfname(absl::string_view text) {
  const IfnameRule rule(text);
  const bool valid = !rule.items.empty() && std::ranges::all_of(rule.items, [](auto item) {
    if (absl::StrContains(item, '/')) return ParseSubnet(item).has_value();
    if (IsIpAddress(item)) return true;
    return !item.empty() && item.size() < IFNAMSIZ &&
           std::ranges::all_of(
               item, [](char c) { return absl::ascii_isgraph(c) && c != '^' && c != '='; });
  });
  if (valid) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      Quote(text), " is not a list of interfaces: write a,b or ^a,b or =a,b or ^=a,b or a CIDR"));
}

absl::StatusOr<std::vector<Interface>> ListInterfaces() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return absl::ErrnoToStatus(errno, "cannot list network interfaces");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
  const std::string default_route = DefaultRouteInterface();
  std::vector<Interface> interfaces;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || (entry->ifa_flags & IFF_UP) == 0) continue;
    const int family = entry->ifa_addr->sa_family;
    const void* bytes = nullptr;
    if (family == AF_INET) bytes = &reinterpret_cast<sockaddr_in*>(entry->ifa_addr)->sin_addr;
    if (family == AF_INET6) bytes = &reinterpret_cast<sockaddr_in6*>(entry->ifa_addr)->sin6_addr;
    std::array<char, INET6_ADDRSTRLEN> text{};
    if (bytes == nullptr || inet_ntop(family, bytes, text.data(), text.size()) == nullptr) continue;
    interfaces.push_back({entry->ifa_name, text.data(), ReadMtu(entry->ifa_name),
                          (entry->ifa_flags & kCarrierFlags) != 0,
                          entry->ifa_name == default_route});
  }
  return interfaces;
}

absl::StatusOr<AddressChoice> ChooseAddress(const std::vector<Interface>& interfaces,
                                            const InterfaceFilter& filter,
                                            absl::string_view routed_ip) {
  const std::string setting = filter.Setting();
  if (!filter.ip.empty()) {
    for (const Interface& interface : interfaces) {
      if (ParseIp(interface.ip) == ParseIp(filter.ip)) return AddressChoice{interface, setting};
    }
    return NoMatch(absl::StrCat(setting, " matches"), interfaces, {});
  }
  if (filter.ifname.empty()) return ChooseUnfiltered(interfaces, filter, routed_ip);

  const auto find = [&](Family family) {
    const Interface* best = Best(interfaces, IfnameRule(filter.ifname), family, ParseIp(routed_ip));
    // NCCL refuses an interface without a carrier, so its variable cannot mean one.
    return best == nullptr || best->has_carrier || !filter.IsNccls() ? best : nullptr;
  };
  const Interface* best = find(filter.family);
  std::string warning;
  const bool gives_way = best == nullptr ? filter.family_source.starts_with("NCCL_")
                                         : filter.LeavesChoiceToRoute() &&
                                               RouteBeatsFamily(ParseIp(routed_ip), best, filter);
  if (const Interface* any = find(Family::kAny); gives_way && any != best) {
    best = any;
    warning =
        absl::StrCat(filter.family_source, " asks for IPv", filter.family == Family::kIpv4 ? 4 : 6,
                     ", in which ", setting, " matches no ordinary address; ignoring it");
  }
  if (best == nullptr) return NoMatch(absl::StrCat(setting, " matches"), interfaces, filter);
  const bool routed = filter.LeavesChoiceToRoute() && ParseIp(best->ip) == ParseIp(routed_ip);
  return AddressChoice{
      *best,
      routed ? absl::StrCat("the source of the route to the root, which ", setting, " allows")
             : absl::StrCat("the first match of ", setting),
      warning};
}

}  // namespace muster::config
