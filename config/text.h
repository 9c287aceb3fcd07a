// Parses single values as people type them, and words the errors about them.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "absl/strings/string_view.h"

namespace muster::config {

// The longest duration that a setting may have. A timeout of "never" is stored as this.
inline constexpr std::chrono::milliseconds kYear = std::chrono::hours(24 * 365);

// Drops surrounding white space, and one pair of quotes: `docker --env-file` and the like pass the
// quotes of NAME="value" on to the program.
absl::string_view Trim(absl::string_view text);

// Makes a user's text fit for a message: escaped, shortened and in quotes.
std::string Quote(absl::string_view text);

// An InvalidArgument error whose message is `context`, a colon and the message of `error`.
absl::Status Annotate(absl::string_view context, const absl::Status& error);

absl::StatusOr<int64_t> ParseInteger(absl::string_view text, int64_t min, int64_t max);

// Reads "90" (seconds), "1.5s", "500ms", "10 mins", "1h30m" or "7d", from zero to kYear.
absl::StatusOr<std::chrono::milliseconds> ParseDuration(absl::string_view text);
// Whether ParseDuration refuses `text` only for being longer than kYear.
bool ExceedsYear(absl::string_view text);

size_t EditDistance(absl::string_view a, absl::string_view b);

// The one of `names` for a "did you mean": the first that begins with `word`, or else the one that
// is fewest edits away. A name that was cut short is often fewer edits away from another name.
template <typename Names>
std::string Nearest(absl::string_view word, const Names& names) {
  absl::string_view nearest;
  size_t fewest = SIZE_MAX;
  for (const auto& name : names) {
    if (absl::StartsWith(name, word)) return std::string(name);
    if (const size_t edits = EditDistance(word, name); edits < fewest) {
      fewest = edits;
      nearest = name;
    }
  }
  return std::string(nearest);
}

}  // namespace muster::config
