#include "config/text.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <numeric>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "absl/time/time.h"

namespace muster::config {
namespace {

constexpr size_t kMaxFileBytes = size_t{256} << 20;
constexpr size_t kMaxQuotedBytes = 80;

constexpr absl::string_view kByteOrderMark = "\xEF\xBB\xBF";
constexpr absl::string_view kNoBreakSpace = "\xC2\xA0";
constexpr absl::string_view kZeroWidthSpace = "\xE2\x80\x8B";

// Characters outside the basic plane do not survive; they have no place in these files.
std::string Utf16ToUtf8(absl::string_view bytes, bool big_endian) {
  std::string text;
  for (size_t i = 0; i + 1 < bytes.size(); i += 2) {
    const unsigned high = static_cast<unsigned char>(bytes[big_endian ? i : i + 1]);
    const unsigned low = static_cast<unsigned char>(bytes[big_endian ? i + 1 : i]);
    const unsigned unit = (high & 0xF8) == 0xD8 ? '?' : (high << 8) | low;
    if (unit < 0x80) {
      text += static_cast<char>(unit);
      continue;
    }
    if (unit < 0x800) {
      text += static_cast<char>(0xC0 | (unit >> 6));
    } else {
      text += static_cast<char>(0xE0 | (unit >> 12));
      text += static_cast<char>(0x80 | ((unit >> 6) & 0x3F));
    }
    text += static_cast<char>(0x80 | (unit & 0x3F));
  }
  return text;
}

absl::Status FileError(const std::string& path, int error) {
  return {error == ENOENT ? absl::StatusCode::kNotFound : absl::StatusCode::kInvalidArgument,
          absl::StrCat("cannot read ", path, ": ", std::generic_category().message(error))};
}

}  // namespace

absl::string_view Trim(absl::string_view text) {
  for (size_t before = 0; before != text.size();) {
    before = text.size();
    text = absl::StripAsciiWhitespace(text);
    for (const absl::string_view blank : {kByteOrderMark, kNoBreakSpace, kZeroWidthSpace}) {
      text = absl::StripSuffix(absl::StripPrefix(text, blank), blank);
    }
    if (text.size() >= 2 && text.front() == text.back() && absl::StrContains("\"'", text.front())) {
      text = text.substr(1, text.size() - 2);
    }
  }
  return text;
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
  const std::string compact = absl::StrReplaceAll(absl::AsciiStrToLower(Trim(text)),
                                                  {{" ", ""}, {"min", "m"}, {"sec", "s"}});
  absl::Duration duration = absl::InfiniteDuration();
  if (double number = 0; absl::SimpleAtod(Trim(text), &number)) {
    if (number >= 0) duration = absl::Seconds(number);
  } else if (absl::EndsWith(compact, "d")) {
    if (absl::SimpleAtod(absl::StripSuffix(compact, "d"), &number) && number >= 0) {
      duration = absl::Hours(24) * number;
    }
  } else if (!absl::ParseDuration(compact, &duration)) {
    duration = absl::InfiniteDuration();
  }
  if (duration < absl::ZeroDuration() || duration > absl::FromChrono(kYear)) {
    return absl::InvalidArgumentError(absl::StrCat(
        Quote(text), " is not a duration of up to a year, such as 90, 1.5s, 500ms or 10m"));
  }
  return absl::ToChronoMilliseconds(absl::Ceil(duration, absl::Milliseconds(1)));
}

absl::StatusOr<std::string> ReadTextFile(const std::string& path) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "rbe"), std::fclose);
  if (!file) return FileError(path, errno);
  std::string text;
  std::array<char, 16384> block{};
  while (std::feof(file.get()) == 0) {
    const size_t count = std::fread(block.data(), 1, block.size(), file.get());
    if (std::ferror(file.get()) != 0) return FileError(path, errno);
    text.append(block.data(), count);
    if (text.size() > kMaxFileBytes) return FileError(path, EFBIG);
  }
  if (absl::StartsWith(text, "\xFF\xFE") || absl::StartsWith(text, "\xFE\xFF")) {
    text = Utf16ToUtf8(text, /*big_endian=*/text[0] == '\xFE');
  }
  return absl::StrReplaceAll(text, {{"\r\n", "\n"},
                                    {"\r", "\n"},
                                    {kByteOrderMark, ""},
                                    {kZeroWidthSpace, ""},
                                    {kNoBreakSpace, " "}});
}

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
