#include "proto/report/exception.h"

#include <algorithm>
#include <array>
#include <initializer_list>

#include "absl/strings/match.h"

namespace muster::proto {
namespace {

// By ExceptionKind.
constexpr std::array<absl::string_view, 3> kHidden = {
    "an exception, which only the job's user may see",
    "an error about hardware, which only the job's user may see",
    "an exception about another rank, which only the job's user may see",
};

bool MentionsAny(absl::string_view text, std::initializer_list<absl::string_view> words) {
  return std::ranges::any_of(words, [&](auto word) { return absl::StrContains(text, word); });
}

}  // namespace

ExceptionKind KindOf(absl::string_view exception) {
  if (MentionsAny(exception,
                  {kHidden[1], "ECC", "Xid", "NVLink", "CUDA driver", "CUDA unknown error",
                   "No CUDA GPUs", "busy or unavailable", "launch failure", "Input/output error",
                   "No space left", "Stale file handle", "Bus error", "ibv_"})) {
    return ExceptionKind::kHardware;
  }
  return MentionsAny(exception, {kHidden[2], "closed by peer", "reset by peer",
                                 "remote process exited", "DistStoreError", "DistNetworkError",
                                 "Timed out waiting", "PeerFailedError", "AbortedError"})
             ? ExceptionKind::kReaction
             : ExceptionKind::kScript;
}

absl::string_view Hide(absl::string_view exception) {
  return kHidden[static_cast<size_t>(KindOf(exception))];
}

bool IsHidden(absl::string_view exception) { return Hide(exception) == exception; }

}  // namespace muster::proto
