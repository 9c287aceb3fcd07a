// What the 128 bytes of a muster_root_info hold.
#pragma once

#include <array>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "config/address.h"

namespace muster::net {

struct RootInfo {
  static constexpr size_t kBytes = 128;
  static constexpr size_t kSecretBytes = 32;

  config::HostPort address;  // The host is an IP address.
  std::string secret;
};

std::array<char, RootInfo::kBytes> EncodeRootInfo(const RootInfo& info);
// InvalidArgument for bytes that are not a root info, or were changed on their way.
absl::StatusOr<RootInfo> DecodeRootInfo(absl::string_view bytes);

}  // namespace muster::net
