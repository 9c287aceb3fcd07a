#include "proto/net/ip.h"

#include <arpa/inet.h>

namespace muster::net {

bool IsLoopback(const std::string& address) {
  return address.size() == 4 ? address[0] == 127 : address == std::string(15, '\0') + '\1';
}

std::string IpText(const std::string& bytes) {
  char text[INET6_ADDRSTRLEN] = "";
  inet_ntop(bytes.size() == 4 ? AF_INET : AF_INET6, bytes.data(), text, sizeof(text));
  return text;
}

}  // namespace muster::net
