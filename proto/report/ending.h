// How a process ended, in words.
#pragma once

#include <sys/wait.h>

#include <cstring>
#include <string>

#include "absl/strings/str_cat.h"

namespace muster::proto {

// "exited with status 3" or "was killed by SIGKILL", for a status from waitpid.
inline std::string DescribeWaitStatus(int status) {
  if (WIFEXITED(status)) return absl::StrCat("exited with status ", WEXITSTATUS(status));
  const char* name = sigabbrev_np(WTERMSIG(status));
  return name != nullptr ? absl::StrCat("was killed by SIG", name)
                         : absl::StrCat("was killed by signal ", WTERMSIG(status));
}

}  // namespace muster::proto
