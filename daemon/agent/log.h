// musterd's log, on stderr. Any thread may write to it.
#pragma once

#include "absl/strings/string_view.h"
#include "config/settings.h"

namespace muster::agent {

using config::LogLevel;

void SetLogLevel(LogLevel level);
// Escapes `line`, which may hold a peer's text. The line is prefixed with its priority if stderr is
// systemd's journal, and otherwise with the time.
void Log(LogLevel level, absl::string_view line);

}  // namespace muster::agent
