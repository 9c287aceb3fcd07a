// The library's log: stderr, or the caller's function.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "absl/strings/string_view.h"
#include "config/log_level.h"
#include "muster/muster.h"

namespace muster::client {

using config::LogLevel;

// Usable from any thread.
class Log {
 public:
  // `who` begins every line.
  Log(LogLevel level, std::string who, muster_log_fn callback, void* context);
  Log(const Log&) = delete;
  Log& operator=(const Log&) = delete;
  // Waits for a callback that is under way; there is none afterwards.
  ~Log();

  void Write(LogLevel level, absl::string_view text);
  void Error(absl::string_view text) { Write(LogLevel::kError, text); }
  void Warn(absl::string_view text) { Write(LogLevel::kWarn, text); }
  void Info(absl::string_view text) { Write(LogLevel::kInfo, text); }

  // The log function for an embedded root, which may outlive this Log. After that, the root's lines
  // go to stderr if this Log wrote there, and are dropped if it had a callback.
  std::function<void(LogLevel, const std::string&)> ForRoot() const;

 private:
  struct Sink;
  const std::string who_;
  const std::shared_ptr<Sink> sink_;
};

}  // namespace muster::client
