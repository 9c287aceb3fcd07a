#include "proto/report/text.h"

#include <algorithm>
#include <boost/locale/utf.hpp>
#include <cmath>
#include <set>
#include <tuple>

#include "absl/strings/str_format.h"
#include "absl/time/time.h"
#include "config/hosts.h"

namespace muster::proto {
namespace {

using Utf8 = boost::locale::utf::utf_traits<char>;

// The length of the character that starts `text`, or 0 if it is malformed, a control character, or
// one that breaks a line or reverses the direction of text.
size_t PrintableLength(absl::string_view text) {
  const char* end = text.begin();
  const uint32_t code = Utf8::decode(end, text.end());
  const bool control = code < 0x20 || (code >= 0x7F && code < 0xA0);
  const bool breaks_or_reorders =
      (code >= 0x2028 && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
  const bool valid = boost::locale::utf::is_valid_codepoint(code);
  return valid && !control && !breaks_or_reorders ? end - text.begin() : 0;
}

// A peer may send any number, NaN included.
double Bounded(double seconds) { return seconds > 0 ? std::min(seconds, 1e10) : 0; }

}  // namespace

std::string Clip(absl::string_view text, size_t bytes) {
  std::string clipped = Printable(text.substr(0, bytes + 4));
  if (clipped.size() <= bytes) return clipped;
  while (Utf8::is_trail(clipped[bytes])) --bytes;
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
  const absl::Duration time = absl::FromChrono(duration);
  if (time <= absl::ZeroDuration()) return "0s";
  absl::Duration precision = absl::Milliseconds(1);
  if (time >= absl::Seconds(1)) precision = absl::Milliseconds(100);
  if (time >= absl::Seconds(10)) precision = absl::Seconds(1);
  if (time >= absl::Hours(1)) precision = absl::Minutes(1);
  return absl::FormatDuration(absl::Trunc(time, precision));
}

std::string FormatSeconds(double seconds) {
  return FormatDuration(std::chrono::milliseconds(std::llround(Bounded(seconds) * 1e3)));
}

std::string FormatTime(double unix_seconds, bool time_only) {
  return absl::FormatTime(time_only ? "%H:%M:%S" : "%Y-%m-%d %H:%M:%S %Z",
                          absl::FromUnixSeconds(static_cast<int64_t>(Bounded(unix_seconds))),
                          absl::LocalTimeZone());
}

std::string CompressHosts(const std::vector<std::string>& hosts) {
  // Sorts by the name without its final number, then by that number: n9 comes before n10.
  std::set<std::tuple<std::string, size_t, std::string>> sorted;
  for (const std::string& host : hosts) {
    const size_t number_at = host.find_last_not_of("0123456789") + 1;  // npos wraps to 0.
    if (!host.empty()) sorted.emplace(host.substr(0, number_at), host.size(), host);
  }
  std::vector<config::HostRun> runs;
  runs.reserve(sorted.size());
  for (const auto& [stem, length, host] : sorted) runs.push_back({host});
  return config::FormatHosts(runs);
}

}  // namespace muster::proto
