// One request to a root or a daemon, and its answer.
#pragma once

#include "proto/net/dial.h"

namespace muster::net {

class OneShotQuery {
 public:
  struct Result {
    std::optional<v1::Answer> answer;
    DialError error;  // Why `answer` is empty.
  };

  // `frame` holds a Query or an Exit. `timeout` covers the look-up, the handshake and the answer.
  OneShotQuery(Loop& loop, Target target, Credentials credentials, v1::Frame frame,
               Clock::duration timeout, std::function<void(Result)> done);

 private:
  void Finish(Result result);

  std::function<void(Result)> done_;
  Timer timer_;
  std::optional<Dial> dial_;
  std::unique_ptr<Connection> connection_;
};

// Runs a OneShotQuery on a loop of its own, and blocks. The error is Unauthenticated if the secrets
// differ, and Unavailable if no answer came. An Answer that is returned may itself carry an error.
absl::StatusOr<v1::Answer> Ask(const Target& target, const Credentials& credentials,
                               const v1::Frame& frame, Clock::duration timeout);

}  // namespace muster::net
