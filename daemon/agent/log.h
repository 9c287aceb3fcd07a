// musterd's log, on stderr. Any thread may write to it.
#pragma once

#include "absl/strings/string_view.h"
#include "config/settings.h"

namespace muster::agent {

using config::LogLevel;

void SetLogLevel(LogLevel level);
// The line may hold a peer's text. Where stderr is the journal it gets a priority, else a time.
void Log(LogLevel level, absl::string_view line);

}  // namespace muster::agent
