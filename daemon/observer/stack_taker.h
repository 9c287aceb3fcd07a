// Takes the stacks of some ranks and of their children, all at once.
#pragma once

#include <functional>
#include <map>
#include <vector>

#include "daemon/observer/stack_request.h"
#include "proto/net/loop.h"
#include "proto/wire.pb.h"

namespace muster::observer {

class StackTaker {
 public:
  using Done = std::function<void(std::vector<v1::Stack>)>;

  // `pids` is by rank. `done` is called once, and never from the constructor.
  StackTaker(net::Loop& loop, const std::map<uint32_t, pid_t>& pids, Done done);

 private:
  struct Subject {
    uint32_t rank;
    bool child;
    StackRequest request;
  };

  void Look();

  std::vector<Subject> subjects_;
  Done done_;
  net::Timer timer_;
  int looks_ = 0;
};

}  // namespace muster::observer
