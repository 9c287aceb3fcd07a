// Asks a Python process for its stacks. Such a process keeps a memory file that is named
// "muster-stack TID ASK FORCE". Its thread TID answers the signal ASK, once it has the GIL, by
// writing the stacks and a line "end" to that file. FORCE makes it write them without the GIL,
// which is safe only while the other threads stand still.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "proto/net/socket.h"

namespace muster::observer {

class StackRequest {
 public:
  // Nothing if the process has no such file.
  static std::optional<StackRequest> Send(pid_t pid);

  bool answered() const { return Read().ends_with("\nend\n"); }
  void Force() const;
  std::string Read() const;

 private:
  pid_t pid_ = 0;
  pid_t thread_ = 0;
  int force_signal_ = 0;
  net::ForkClosedFd file_;
};

}  // namespace muster::observer
