// IP addresses in the form that the wire carries: 4 or 16 bytes, in network order.
#pragma once

#include <string>

namespace muster::net {

bool IsLoopback(const std::string& address);
std::string IpText(const std::string& bytes);

}  // namespace muster::net
