// How a process ended, in words.
#pragma once

#include <sys/wait.h>

#include <array>
#include <string>

#include "absl/strings/str_cat.h"

namespace muster::proto {

// "SIGKILL", or "signal 40" for one without a name.
inline std::string SignalName(int signal) {
  // glibc has sigabbrev_np only from 2.32. These numbers are the same on x86-64 and Arm.
  constexpr std::array kNames = {
      "HUP",  "INT",  "QUIT", "ILL",    "TRAP",   "ABRT",  "BUS",  "FPE",  "KILL", "USR1", "SEGV",
      "USR2", "PIPE", "ALRM", "TERM",   "STKFLT", "CHLD",  "CONT", "STOP", "TSTP", "TTIN", "TTOU",
      "URG",  "XCPU", "XFSZ", "VTALRM", "PROF",   "WINCH", "POLL", "PWR",  "SYS"};
  return signal >= 1 && signal <= std::ssize(kNames) ? absl::StrCat("SIG", kNames[signal - 1])
                                                     : absl::StrCat("signal ", signal);
}

// "exited with status 3" or "was killed by SIGKILL", for a status from waitpid.
inline std::string DescribeWaitStatus(int status) {
  if (WIFEXITED(status)) return absl::StrCat("exited with status ", WEXITSTATUS(status));
  return "was killed by " + SignalName(WTERMSIG(status));
}

}  // namespace muster::proto
