// Whom to dial, and why a dial can fail. Apart from dial.h, so that a pure core can speak of both.
#pragma once

#include <sys/socket.h>

#include <cstdint>
#include <string>

namespace muster::net {

struct Target {
  std::string host;   // A name or an IP address; with no port, the path of a Unix socket.
  uint16_t port = 0;  // In a path, a leading '@' means the abstract namespace.
  int family = AF_UNSPEC;
  std::string source_ip;  // The local address to dial from; empty lets the kernel choose.
};

struct DialError {
  // These numbers are part of the wire, as RelayOffer.error_kind.
  enum class Kind : uint8_t {
    kResolve = 0,       // The name gave no address.
    kRefused = 1,       // The host is there, and nothing listens.
    kNoReply = 2,       // No packet came back, or there is no route.
    kNotMuster = 3,     // Something listens, and does not finish the handshake.
    kVersion = 4,       // Muster listens, with another framing.
    kUnauthorized = 5,  // The two ends do not have the same secret.
    kExhausted = 6,     // This process is out of descriptors.
    kBusy = 7,          // The listener is out of descriptors.
  };
  Kind kind = Kind::kNoReply;
  std::string text;  // "connect to 10.0.4.11:29700 from 10.0.9.6: no reply"
};

}  // namespace muster::net
