#include "daemon/root/core/core_census.h"

#include <algorithm>
#include <bit>

namespace muster::root {

void CoreCensus::Add(const v1::Hello& hello) {
  Host& host = hosts_[hello.memory_domain()];
  const v1::Processors& processors = hello.processors();
  const std::string& allowed = processors.allowed();
  host.unknown |= allowed.empty();
  host.allowed.resize(std::max(host.allowed.size(), allowed.size()));
  for (size_t i = 0; i < allowed.size(); ++i) {
    host.allowed[i] = static_cast<char>(host.allowed[i] | allowed[i]);
  }
  if (processors.quota() == 0) {
    host.unlimited = true;
  } else {
    host.quotas[processors.quota_group()] = processors.quota();
  }
}

uint32_t CoreCensus::CoresOf(uint64_t memory_domain) const {
  const Host& host = hosts_.at(memory_domain);
  if (host.unknown) return 0;
  uint64_t allowed = 0;
  for (const char byte : host.allowed) allowed += std::popcount(static_cast<uint8_t>(byte));
  uint64_t quota = 0;
  for (const auto& [group, cores] : host.quotas) quota += cores;
  return static_cast<uint32_t>(host.unlimited ? allowed : std::min(allowed, quota));
}

}  // namespace muster::root
