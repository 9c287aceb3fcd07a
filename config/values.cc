#include "config/values.h"

#include <sys/un.h>

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "config/limits.h"
#include "config/text.h"

namespace muster::config {

using std::chrono::milliseconds;

absl::Status Invalid(absl::string_view text, absl::string_view why) {
  return absl::InvalidArgumentError(absl::StrCat(Quote(text), " ", why));
}

absl::StatusOr<std::string> ParseName(absl::string_view text) {
  if (text.size() <= kMaxNameBytes) return std::string(text);
  return Invalid(text, absl::StrCat("is longer than ", kMaxNameBytes, " bytes"));
}

absl::StatusOr<std::string> ParseTopology(absl::string_view text) {
  std::vector<absl::string_view> switches;
  for (const absl::string_view name : absl::StrSplit(text, absl::ByAnyChar("./,:"))) {
    if (!Trim(name).empty()) switches.push_back(Trim(name));
  }
  return ParseName(absl::StrJoin(switches, "."));
}

absl::StatusOr<Family> ParseFamily(absl::string_view text) {
  if (absl::EqualsIgnoreCase(text, "AF_INET")) return Family::kIpv4;
  if (absl::EqualsIgnoreCase(text, "AF_INET6")) return Family::kIpv6;
  return Invalid(text, "is neither AF_INET nor AF_INET6");
}

absl::StatusOr<milliseconds> ParseConnectTimeout(absl::string_view text) {
  auto duration = ParseDuration(text);
  if (duration.ok() && duration->count() == 0) return Invalid(text, "leaves no time to connect");
  return duration;
}

absl::StatusOr<milliseconds> ParseExecTimeout(absl::string_view text) {
  auto duration = ParseDuration(text);
  if (duration.ok() && duration->count() == 0) return kYear;
  // People write a huge time for "never", such as HCCL's maximum of 68 years.
  if (ExceedsYear(text)) return kYear;
  return duration;
}

absl::StatusOr<std::vector<uint16_t>> ParsePorts(absl::string_view text) {
  std::vector<uint16_t> ports;
  if (absl::EqualsIgnoreCase(text, "auto")) return ports;
  std::vector<bool> seen(UINT16_MAX + 1);
  for (const absl::string_view item : absl::StrSplit(text, ',', absl::SkipWhitespace())) {
    const size_t dash = item.find('-');
    const auto first = ParseInteger(item.substr(0, dash), 1, UINT16_MAX);
    const auto last = ParseInteger(item.substr(dash + 1), first.value_or(1), UINT16_MAX);
    if (!first.ok() || !last.ok()) {
      return Invalid(item, "is not a port or a rising range of ports, such as 60000-60031");
    }
    for (int64_t port = *first; port <= *last; ++port) {
      if (!seen[port]) ports.push_back(static_cast<uint16_t>(port));
      seen[port] = true;
    }
  }
  if (ports.empty()) return Invalid(text, "names no port");
  return ports;
}

absl::StatusOr<std::vector<uint16_t>> ParseBasePort(absl::string_view text) {
  constexpr int kPortsFromBase = 32;
  const auto base = ParseInteger(text, 1, UINT16_MAX);
  if (!base.ok()) return base.status();
  const int64_t last = std::min<int64_t>(*base + kPortsFromBase - 1, UINT16_MAX);
  return ParsePorts(absl::StrCat(*base, "-", last));
}

absl::StatusOr<std::vector<int32_t>> ParseRingOrder(absl::string_view text) {
  std::vector<int32_t> order;
  std::vector<bool> seen(kMaxWorldSize);
  for (const absl::string_view item :
       absl::StrSplit(text, absl::ByAnyChar(",> \t"), absl::SkipEmpty())) {
    const size_t dash = item.find('-');
    const auto first = ParseInteger(item.substr(0, dash), 0, kMaxWorldSize - 1);
    const auto last = ParseInteger(item.substr(dash + 1), first.value_or(0), kMaxWorldSize - 1);
    if (!first.ok() || !last.ok()) return Invalid(item, "is not a rank or a rising range of ranks");
    for (int64_t rank = *first; rank <= *last; ++rank) {
      if (seen[rank]) return Invalid(text, absl::StrCat("has rank ", rank, " twice"));
      seen[rank] = true;
      order.push_back(static_cast<int32_t>(rank));
    }
  }
  if (order.empty()) return Invalid(text, "names no rank");
  const auto absent = std::find(seen.begin(), seen.end(), false) - seen.begin();
  if (absent < std::ssize(order)) return Invalid(text, absl::StrCat("lacks rank ", absent));
  return order;
}

// NCCL takes any text for a list of interfaces: an item that can name none just matches nothing.
// It also drops a ":PORT" from each item, because the same syntax serves its InfiniBand lists.
std::string FromNcclsInterfaceList(absl::string_view text) {
  return absl::StrJoin(
      absl::StrSplit(text, ','), ",", [](std::string* out, absl::string_view item) {
        const bool address = absl::StrContains(item, '/') ||
                             IsIpAddress(absl::StripPrefix(absl::StripPrefix(item, "^"), "="));
        absl::StrAppend(out, address ? item : item.substr(0, item.find(':')));
      });
}

absl::StatusOr<std::vector<std::string>> ParseDaemon(absl::string_view text) {
  if (absl::EqualsIgnoreCase(text, "none")) return std::vector<std::string>();
  if (text.size() >= sizeof(sockaddr_un::sun_path)) {
    return Invalid(text, "is too long for the path of a Unix socket");
  }
  return std::vector{std::string(text)};
}

}  // namespace muster::config
