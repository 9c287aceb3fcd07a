#pragma once

#include <string>

namespace muster::rpc {

// For mutual TLS. All three are PEM.
struct Tls {
  std::string authority;
  std::string certificate;
  std::string private_key;
};

}  // namespace muster::rpc
