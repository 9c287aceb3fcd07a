// What /proc tells of another process of this user.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <optional>
#include <vector>

namespace muster::observer {

struct ProcessStatus {
  char state = 'X';
  bool exiting = false;
  uint64_t start_time = 0;  // Tells the process from a later one with its pid.
  int wait_status = 0;      // If `exiting`.
};

// Nothing if there is no such process.
std::optional<ProcessStatus> ReadProcessStatus(pid_t pid);
// For how long the process's main thread has waited for a processor, in all.
std::chrono::nanoseconds ReadRunQueueDelay(pid_t pid);
std::vector<pid_t> ListChildren(pid_t pid);

}  // namespace muster::observer
