// The syntax of each of a rank's settings. An error quotes the value; the caller adds the variable.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "config/address.h"

namespace muster::config {

// An InvalidArgument error that quotes `text`, followed by `why`.
absl::Status Invalid(absl::string_view text, absl::string_view why);

absl::StatusOr<std::string> ParseName(absl::string_view text);
// Takes "spine1.leaf3", also with slashes, commas or colons for its dots, and gives that form.
absl::StatusOr<std::string> ParseTopology(absl::string_view text);
absl::StatusOr<Family> ParseFamily(absl::string_view text);
absl::StatusOr<std::chrono::milliseconds> ParseConnectTimeout(absl::string_view text);
// A timeout of 0 means "never", and becomes kYear.
absl::StatusOr<std::chrono::milliseconds> ParseExecTimeout(absl::string_view text);

// Takes "60000-60031,61000", or "auto", which gives no ports.
absl::StatusOr<std::vector<uint16_t>> ParsePorts(absl::string_view text);
// HCCL_IF_BASE_PORT names the first of 32 ports.
absl::StatusOr<std::vector<uint16_t>> ParseBasePort(absl::string_view text);

// Takes "3,0,1,2", and also "2-3 > 0-1", as `muster topo` prints a ring.
absl::StatusOr<std::vector<int32_t>> ParseRingOrder(absl::string_view text);

// Turns a value of NCCL_SOCKET_IFNAME into InterfaceFilter::ifname.
std::string FromNcclsInterfaceList(absl::string_view text);

// The sockets to try for MUSTER_DAEMON: the one that `text` names, or none for "none".
absl::StatusOr<std::vector<std::string>> ParseDaemon(absl::string_view text);

}  // namespace muster::config
