#include "proto/report/text.h"

#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <set>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

namespace muster::proto {
namespace {

bool IsContinuation(char byte) { return (static_cast<uint8_t>(byte) & 0xC0U) == 0x80U; }

// The length of the character that starts `text`, or 0 if it is malformed or not for showing.
size_t PrintableLength(absl::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return absl::ascii_isprint(lead) ? 1 : 0;
  const auto length = static_cast<size_t>(std::countl_one(lead));
  if (length < 2 || length > 4 || length > text.size()) return 0;
  uint32_t code = lead & (0x7FU >> length);
  for (size_t i = 1; i < length; ++i) {
    if (!IsContinuation(text[i])) return 0;
    code = code << 6U | (static_cast<uint8_t>(text[i]) & 0x3FU);
  }
  // Below these lie overlong forms and the C1 controls.
  constexpr std::array<uint32_t, 5> kLeast = {0, 0, 0xA0, 0x800, 0x10000};
  const bool valid = code >= kLeast[length] && code <= 0x10FFFF && (code < 0xD800 || code > 0xDFFF);
  const bool breaks_or_reorders =
      (code >= 0x2028 && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
  return valid && !breaks_or_reorders ? length : 0;
}

// "01-05,07" from strings of digits, which come shortest first and then in order.
std::string JoinNumbers(const std::set<std::pair<size_t, std::string>>& numbers) {
  std::vector<std::string> runs;
  std::string first;
  std::string successor;
  for (const auto& [width, digits] : numbers) {
    if (digits == successor) {
      runs.back() = absl::StrCat(first, "-", digits);
    } else {
      first = digits;
      runs.push_back(digits);
    }
    uint64_t value = 0;
    successor = absl::SimpleAtoi(digits, &value) ? absl::StrFormat("%0*d", width, value + 1) : "";
  }
  return absl::StrJoin(runs, ",");
}

}  // namespace

std::string Clip(absl::string_view text, size_t bytes) {
  std::string clipped = Printable(text.substr(0, bytes + 4));
  if (clipped.size() <= bytes) return clipped;
  while (IsContinuation(clipped[bytes])) --bytes;
  clipped.resize(bytes);
  return clipped + "...";
}

std::string Printable(absl::string_view text) {
  std::string out;
  out.reserve(text.size());
  while (!text.empty()) {
    const size_t length = PrintableLength(text);
    if (length == 0) absl::StrAppendFormat(&out, "\\x%02x", static_cast<uint8_t>(text[0]));
    out.append(text.data(), length);
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return out;
}

std::string FormatDuration(std::chrono::milliseconds duration) {
  const auto pair = [](int64_t count, const char* sixties, const char* ones) {
    return absl::StrCat(count / 60, sixties, count % 60 == 0 ? "" : absl::StrCat(count % 60, ones));
  };
  const int64_t ms = duration.count();
  if (ms <= 0) return "0s";
  if (ms < 1000) return absl::StrCat(ms, "ms");
  if (ms < 10'000 && ms % 1000 >= 100) return absl::StrCat(ms / 1000, ".", ms % 1000 / 100, "s");
  if (ms < 60'000) return absl::StrCat(ms / 1000, "s");
  if (ms < 3'600'000) return pair(ms / 1000, "m", "s");
  return pair(ms / 60'000, "h", "m");
}

std::string CompressHosts(const std::vector<std::string>& hosts) {
  // By prefix, and whether a number follows it.
  std::map<std::pair<std::string, bool>, std::set<std::pair<size_t, std::string>>> groups;
  for (const std::string& host : hosts) {
    if (host.empty()) continue;
    const size_t split = host.find_last_not_of("0123456789") + 1;  // npos wraps to 0.
    groups[{host.substr(0, split), split < host.size()}].emplace(host.size() - split,
                                                                 host.substr(split));
  }
  std::vector<std::string> items;
  for (const auto& [key, numbers] : groups) {
    items.push_back(numbers.size() == 1 ? key.first + numbers.begin()->second
                                        : absl::StrCat(key.first, "[", JoinNumbers(numbers), "]"));
  }
  return absl::StrJoin(items, ",");
}

}  // namespace muster::proto
