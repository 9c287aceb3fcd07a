// How a process ended, in words.
#pragma once

#include <sys/wait.h>

#include <cstring>
#include <string>

#include "absl/strings/str_cat.h"

namespace muster::proto {

// "SIGKILL", or "signal 40" for one without a name.
inline std::string SignalName(int signal) {
  const char* name = sigabbrev_np(signal);
  return name != nullptr ? absl::StrCat("SIG", name) : absl::StrCat("signal ", signal);
}

// "exited with status 3" or "was killed by SIGKILL", for a status from waitpid.
inline std::string DescribeWaitStatus(int status) {
  if (WIFEXITED(status)) return absl::StrCat("exited with status ", WEXITSTATUS(status));
  return "was killed by " + SignalName(WTERMSIG(status));
}

}  // namespace muster::proto
