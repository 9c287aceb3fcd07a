// Passes a child's standard error on to this process's, and remembers how it ended.
#pragma once

#include <memory>
#include <string>

#include "proto/net/socket.h"

namespace muster::cli {

// A process of its own does the copying, for as long as anyone writes. So whatever the child has
// started can go on writing after the wrapper has ended.
class StderrTap {
 public:
  // Create it before any thread. It stays out of the way if standard error is closed or a terminal,
  // since programs behave differently on a terminal, and if the copier cannot be started.
  StderrTap();

  // The child's standard error, or -1 for this process's own.
  int input() const { return input_.get(); }
  // Call it once the child has ended. Waits a moment for the rest to be copied.
  std::string Tail();

 private:
  struct Shared;
  [[noreturn]] static void Copy(int pipe, Shared& shared);

  net::ForkClosedFd input_;
  std::shared_ptr<Shared> shared_;
};

}  // namespace muster::cli
