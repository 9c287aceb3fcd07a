// The dialing side of the handshake: one try at name look-up, connect and proof.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "proto/net/connection.h"
#include "proto/net/credentials.h"
#include "proto/net/target.h"

namespace muster::net {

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
