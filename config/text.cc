#include "config/text.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"

namespace muster::config {
namespace {

constexpr size_t kMaxQuotedBytes = 80;

struct Unit {
  absl::Duration length;
  std::array<absl::string_view, 5> spellings;
};

constexpr auto kUnits = std::to_array<Unit>({
    {absl::Nanoseconds(1), {"ns"}},
    {absl::Microseconds(1), {"us"}},
    {absl::Milliseconds(1), {"ms", "msec", "msecs", "millisecond", "milliseconds"}},
    {absl::Seconds(1), {"s", "sec", "secs", "second", "seconds"}},
    {absl::Minutes(1), {"m", "min", "mins", "minute", "minutes"}},
    {absl::Hours(1), {"h", "hr", "hrs", "hour", "hours"}},
    {absl::Hours(24), {"d", "day", "days"}},
    {absl::Hours(7 * 24), {"w", "week", "weeks"}},
});

// Takes the leading characters that are among `set` off `text`, and the spaces after them.
absl::string_view TakeRun(absl::string_view& text, absl::string_view set) {
  const absl::string_view run = text.substr(0, text.find_first_not_of(set));
  text = absl::StripLeadingAsciiWhitespace(text.substr(run.size()));
  return run;
}

// Adds up "1h 30 mins". A unit counts only as a whole word, so that "mins" is never taken for "ms".
std::optional<absl::Duration> SumOfTerms(absl::string_view text) {
  std::optional<absl::Duration> sum;
  while (!text.empty()) {
    double number = 0;
    if (!absl::SimpleAtod(TakeRun(text, "+0123456789."), &number)) return std::nullopt;
    const absl::string_view word = TakeRun(text, "abcdefghijklmnopqrstuvwxyz");
    const auto* unit = std::ranges::find_if(
        kUnits, [word](const Unit& each) { return std::ranges::count(each.spellings, word) > 0; });
    if (word.empty() || unit == kUnits.end()) return std::nullopt;
    sum = sum.value_or(absl::ZeroDuration()) + unit->length * number;
  }
  return sum;
}

std::optional<absl::Duration> ReadDuration(absl::string_view text) {
  if (double seconds = 0; absl::SimpleAtod(Trim(text), &seconds) && seconds >= 0) {
    return absl::Seconds(seconds);
  }
  return SumOfTerms(absl::AsciiStrToLower(Trim(text)));
}

}  // namespace

absl::string_view Trim(absl::string_view text) {
  text = absl::StripAsciiWhitespace(text);
  const bool quoted =
      text.size() >= 2 && text.front() == text.back() && absl::StrContains("\"'", text.front());
  return quoted ? absl::StripAsciiWhitespace(text.substr(1, text.size() - 2)) : text;
}

std::string Quote(absl::string_view text) {
  return absl::StrCat("\"", absl::CHexEscape(text.substr(0, kMaxQuotedBytes)),
                      text.size() > kMaxQuotedBytes ? "...\"" : "\"");
}

absl::Status Annotate(absl::string_view context, const absl::Status& error) {
  return absl::InvalidArgumentError(absl::StrCat(context, ": ", error.message()));
}

absl::StatusOr<int64_t> ParseInteger(absl::string_view text, int64_t min, int64_t max) {
  int64_t value = 0;
  if (absl::SimpleAtoi(Trim(text), &value) && value >= min && value <= max) return value;
  return absl::InvalidArgumentError(
      absl::StrCat(Quote(text), " is not a whole number from ", min, " to ", max));
}

absl::StatusOr<std::chrono::milliseconds> ParseDuration(absl::string_view text) {
  const std::optional<absl::Duration> duration = ReadDuration(text);
  if (!duration || *duration > absl::FromChrono(kYear)) {
    return absl::InvalidArgumentError(
        absl::StrCat(Quote(text),
                     " is not a duration of up to a year: write seconds, such as 90, or give each "
                     "number a unit of ms, s, m, h or d, such as 1.5s or 1h30m"));
  }
  return absl::ToChronoMilliseconds(absl::Ceil(*duration, absl::Milliseconds(1)));
}

bool ExceedsYear(absl::string_view text) { return ReadDuration(text) > absl::FromChrono(kYear); }

size_t EditDistance(absl::string_view a, absl::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace muster::config
