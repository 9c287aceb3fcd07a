#include "config/elastic.h"

#include <netdb.h>

#include <algorithm>
#include <array>
#include <memory>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "config/hosts.h"
#include "config/sources.h"
#include "config/values.h"

namespace muster::config {
namespace {

using std::chrono::milliseconds;

// Heartbeats come eight times in this, and a healthy host may well be late by less.
constexpr milliseconds kShortestSilence{1000};
constexpr size_t kMaxEndpoints = 16;

absl::StatusOr<milliseconds> ParseSilence(absl::string_view text) {
  absl::StatusOr<milliseconds> limit = ParseExecTimeout(text);
  if (limit.ok() && *limit < kShortestSilence) return Invalid(text, "is less than 1s");
  return limit;
}

}  // namespace

absl::StatusOr<ElasticSettings> LoadElasticSettings(const Variables& environment) {
  ElasticSettings settings;
  Sources sources({}, environment, {});
  const auto read = [&](const char* name, auto& setting, const auto& parse) {
    sources.Read({name}, [&](const std::string&, const Value& value) {
      const auto parsed = parse(value.text);
      if (parsed.ok()) setting = *parsed;
      return parsed.status();
    });
  };
  read("MUSTER_EVICT_SILENT", settings.evict_silent, ParseSilence);
  read("MUSTER_EVICT_HUNG", settings.evict_hung, ParseExecTimeout);
  read("MUSTER_LAST_CALL", settings.last_call, ParseDuration);
  read("MUSTER_MAX_ROUNDS", settings.max_rounds,
       [](absl::string_view text) { return ParseInteger(text, 1, INT32_MAX); });
  if (!sources.status().ok()) return sources.status();
  return settings;
}

absl::StatusOr<std::vector<RootAddress>> ParseEndpoints(absl::string_view text) {
  std::vector<RootAddress> endpoints;
  for (absl::string_view item :
       absl::StrSplit(Trim(text), absl::ByAnyChar(", \t\r\n"), absl::SkipEmpty())) {
    if (endpoints.size() == kMaxEndpoints) {
      return Invalid(text, absl::StrCat("has more than ", kMaxEndpoints, " endpoints"));
    }
    const absl::StatusOr<HostPort> plain = ParseHostPort(item, kEndpointPort);
    const absl::StatusOr<RootAddress> root =
        plain.ok() ? RootAddress{plain->host, {plain->port}} : ParseRoot(item);
    if (!root.ok()) return root.status();
    if (root->ports.size() != 1) return Invalid(item, "has several ports, and an endpoint has one");
    endpoints.push_back(*root);
  }
  if (endpoints.empty()) return Invalid(text, "names no endpoint");
  return endpoints;
}

bool IsThisHost(const std::string& host) {
  if (IsLoopbackHost(host) || ShortName(host) == ShortName(Hostname())) return true;
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(host.c_str(), nullptr, &hints, &found) != 0) return false;
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> list(found, freeaddrinfo);
  const std::vector<Interface> interfaces = ListInterfaces().value_or(std::vector<Interface>());
  for (const addrinfo* entry = found; entry != nullptr; entry = entry->ai_next) {
    std::array<char, NI_MAXHOST> text{};
    getnameinfo(entry->ai_addr, entry->ai_addrlen, text.data(), text.size(), nullptr, 0,
                NI_NUMERICHOST);
    const std::string ip = text.data();
    if (IsLoopbackHost(ip) || std::ranges::count(interfaces, ip, &Interface::ip) != 0) return true;
  }
  return false;
}

}  // namespace muster::config
