#include "daemon/observer/process.h"

#include <filesystem>
#include <fstream>
#include <string>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "config/file.h"

namespace muster::observer {

std::optional<ProcessStatus> ReadProcessStatus(pid_t pid) {
  // As proc(5) numbers the fields. Those from the third on follow the name, which may hold
  // anything.
  constexpr size_t kState = 3, kFlags = 9, kThreads = 20, kStartTime = 22, kExitCode = 52;
  constexpr uint32_t kExitingFlag = 4;
  const absl::StatusOr<std::string> text =
      config::ReadFile(absl::StrCat("/proc/", pid, "/stat"), 4096);
  if (!text.ok()) return std::nullopt;
  const std::vector<absl::string_view> fields =
      absl::StrSplit(absl::string_view(*text).substr(text->rfind(')') + 1), ' ', absl::SkipEmpty());
  ProcessStatus status;
  uint32_t flags = 0;
  int threads = 0;
  if (fields.size() <= kExitCode - kState || !absl::SimpleAtoi(fields[kFlags - kState], &flags) ||
      !absl::SimpleAtoi(fields[kThreads - kState], &threads) ||
      !absl::SimpleAtoi(fields[kStartTime - kState], &status.start_time) ||
      !absl::SimpleAtoi(fields[kExitCode - kState], &status.wait_status)) {
    return std::nullopt;
  }
  status.state = fields[0][0];
  // The main thread alone may have exited, and it then has no status.
  status.exiting = (flags & kExitingFlag) != 0 && (threads <= 1 || status.wait_status != 0);
  return status;
}

std::chrono::nanoseconds ReadRunQueueDelay(pid_t pid) {
  int64_t running = 0;
  int64_t delay = 0;
  std::ifstream(absl::StrCat("/proc/", pid, "/schedstat")) >> running >> delay;
  return std::chrono::nanoseconds(delay);
}

std::vector<pid_t> ListChildren(pid_t pid) {
  std::vector<pid_t> children;
  std::error_code error;
  for (std::filesystem::directory_iterator thread(absl::StrCat("/proc/", pid, "/task"), error), end;
       !error && thread != end; thread.increment(error)) {
    std::ifstream list(thread->path() / "children");
    for (pid_t child = 0; list >> child;) children.push_back(child);
  }
  return children;
}

}  // namespace muster::observer
