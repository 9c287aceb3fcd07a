#include "proto/net/root_info.h"

#include <algorithm>
#include <bit>

#include "absl/strings/str_cat.h"
#include "proto/net/credentials.h"
#include "proto/net/socket.h"

namespace muster::net {
namespace {

struct Layout {
  std::array<char, 6> magic = {'M', 'U', 'S', 'T', 'E', 'R'};
  uint16_t version = 1;
  uint16_t port = 0;
  std::array<char, 46> ip = {};  // As text.
  std::array<char, RootInfo::kSecretBytes> secret = {};
  std::array<char, 32> reserved = {};
  std::array<char, 8> checksum = {};
};

using Bytes = std::array<char, RootInfo::kBytes>;

std::array<char, 8> Checksum(const Layout& layout) {
  const auto bytes = std::bit_cast<Bytes>(layout);
  std::array<char, 8> checksum{};
  net::Sha256({bytes.data(), offsetof(Layout, checksum)}).copy(checksum.data(), checksum.size());
  return checksum;
}

}  // namespace

Bytes EncodeRootInfo(const RootInfo& info) {
  Layout layout;
  layout.port = info.address.port;
  info.address.host.copy(layout.ip.data(), layout.ip.size() - 1);
  info.secret.copy(layout.secret.data(), layout.secret.size());
  layout.checksum = Checksum(layout);
  return std::bit_cast<Bytes>(layout);
}

absl::StatusOr<RootInfo> DecodeRootInfo(absl::string_view bytes) {
  Bytes copy{};
  bytes.copy(copy.data(), copy.size());
  const auto layout = std::bit_cast<Layout>(copy);
  if (bytes.size() != copy.size() || layout.magic != Layout().magic) {
    return absl::InvalidArgumentError("the root info did not come from muster_get_root_info");
  }
  if (layout.version != Layout().version) {
    return absl::InvalidArgumentError(
        absl::StrCat("the root info has version ", layout.version, ", from a later Muster"));
  }
  RootInfo info{{{layout.ip.begin(), std::ranges::find(layout.ip, '\0')}, layout.port},
                {layout.secret.begin(), layout.secret.end()}};
  if (layout.checksum != Checksum(layout) || layout.port == 0 ||
      !net::Endpoint::FromIp(info.address.host, layout.port)) {
    return absl::InvalidArgumentError(
        "the root info is damaged; pass all 128 bytes, and not as a string");
  }
  return info;
}

}  // namespace muster::net
