// One request to a root or a daemon, and its answer.
#pragma once

#include "proto/net/dial.h"

namespace muster::net {

class OneShotQuery {
 public:
  struct Result {
    std::optional<v1::Answer> answer;
    DialError error;  // Where there is no answer.
  };

  // `frame` holds a Query or an Exit. `timeout` covers everything.
  OneShotQuery(Loop& loop, Target target, Credentials credentials, v1::Frame frame,
               Clock::duration timeout, std::function<void(Result)> done);

 private:
  void Finish(Result result);

  std::function<void(Result)> done_;
  Timer timer_;
  std::optional<Dial> dial_;
  std::unique_ptr<Connection> connection_;
};

// Blocks. Unauthenticated where the secrets differ, else Unavailable where no answer came; an
// answer may itself carry an error.
absl::StatusOr<v1::Answer> Ask(const Target& target, const Credentials& credentials,
                               const v1::Frame& frame, Clock::duration timeout);

}  // namespace muster::net
