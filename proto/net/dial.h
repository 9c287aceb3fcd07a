// The dialing side of the handshake: one try at name look-up, connect and proof.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "proto/net/connection.h"
#include "proto/net/credentials.h"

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
  };
  Kind kind = Kind::kNoReply;
  std::string text;  // "connect to 10.0.4.11:29700 from 10.0.9.6: no reply"
};

class Dial {
 public:
  struct Result {
    std::unique_ptr<Connection> connection;  // Null on error. The caller must call its Handle.
    DialError error;
    bool daemon = false;  // The listener is a musterd.
  };
  using Done = std::function<void(Result)>;

  // The look-up may take `timeout`, and so may each address that it gives. `done` is called
  // once, and never from the constructor.
  Dial(Loop& loop, Target target, Credentials credentials, Clock::duration timeout, Done done);
  Dial(const Dial&) = delete;
  Dial& operator=(const Dial&) = delete;
  ~Dial();

 private:
  struct Lookup;

  void Start();
  void Resolve();
  void TryNextAddress();
  void OnConnected();
  void OnFrame(const v1::Frame& frame);
  void FailConnect(int error);
  void FailAddress(DialError::Kind kind, absl::string_view why);
  void Finish(Result result);

  Loop& loop_;
  const Target target_;
  const Credentials credentials_;
  const Clock::duration timeout_;
  Done done_;
  Timer timer_;
  std::shared_ptr<Lookup> lookup_;
  std::vector<Endpoint> addresses_;
  size_t next_address_ = 0;
  Endpoint source_;
  ForkClosedFd connecting_;
  std::optional<Watch> watch_;
  std::unique_ptr<Connection> connection_;
  std::optional<std::string> expected_mac_;
  bool daemon_ = false;
};

}  // namespace muster::net
