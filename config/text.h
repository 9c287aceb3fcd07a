// Values and files as people write them.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace muster::config {

// Stands for "never", and bounds every duration.
inline constexpr std::chrono::milliseconds kYear = std::chrono::hours(24 * 365);

// Without surrounding white space, invisible characters or quotes.
absl::string_view Trim(absl::string_view text);

// Escaped, shortened and in quotes, for a message.
std::string Quote(absl::string_view text);

// Puts `context` and a colon before an error's message, and makes it InvalidArgument.
absl::Status Annotate(absl::string_view context, const absl::Status& error);

absl::StatusOr<int64_t> ParseInteger(absl::string_view text, int64_t min, int64_t max);

// Reads "90" (seconds), "1.5s", "500ms", "10m", "1h30m" or "7d", from zero to a year.
absl::StatusOr<std::chrono::milliseconds> ParseDuration(absl::string_view text);

// The file as UTF-8 without a byte-order mark, its lines ending in '\n'. NotFound if it is absent.
absl::StatusOr<std::string> ReadTextFile(const std::string& path);

size_t EditDistance(absl::string_view a, absl::string_view b);

// The one of `names` that takes the fewest edits to reach.
template <typename Names>
std::string Nearest(absl::string_view word, const Names& names) {
  absl::string_view nearest;
  size_t fewest = SIZE_MAX;
  for (const auto& name : names) {
    if (const size_t edits = EditDistance(word, name); edits < fewest) {
      fewest = edits;
      nearest = name;
    }
  }
  return std::string(nearest);
}

}  // namespace muster::config
