// Protobuf would report bad UTF-8 in a peer's message on this process's stderr.
#pragma once

#include <google/protobuf/message_lite.h>
#include <google/protobuf/stubs/common.h>

#include "absl/strings/string_view.h"

#if GOOGLE_PROTOBUF_VERSION >= 4022000
#include "absl/log/globals.h"
#endif

namespace muster::proto {

inline bool ParseQuietly(absl::string_view bytes, google::protobuf::MessageLite& message) {
#if GOOGLE_PROTOBUF_VERSION < 4022000
  const google::protobuf::LogSilencer silencer;
#else
  // That protobuf is linked with a copy of Abseil of Muster's own, so the program's log is spared.
  [[maybe_unused]] static const bool kSilenced =
      (absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal), true);
#endif
  return message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()));
}

}  // namespace muster::proto
