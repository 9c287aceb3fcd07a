// The settings of an elastic job.
#pragma once

#include <chrono>
#include <vector>

#include "config/settings.h"
#include "config/text.h"

namespace muster::config {

// torchrun's own default.
inline constexpr uint16_t kEndpointPort = 29400;

struct ElasticSettings {
  // "Never" is kYear.
  std::chrono::milliseconds evict_silent = std::chrono::seconds(60);
  std::chrono::milliseconds evict_hung = kYear;
  std::chrono::milliseconds last_call = std::chrono::seconds(10);
  uint32_t max_rounds = 1000;
};

absl::StatusOr<ElasticSettings> LoadElasticSettings(const Variables& environment);

// Reads "n1:29400,n2,musterd://n3". Each address has one port.
absl::StatusOr<std::vector<RootAddress>> ParseEndpoints(absl::string_view text);

// Whether `host` is this machine, by its name or by one of its addresses. This may look the name
// up.
bool IsThisHost(const std::string& host);

}  // namespace muster::config
