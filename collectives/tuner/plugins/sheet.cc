#include "collectives/tuner/plugins/sheet.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <limits>
#include <optional>
#include <utility>

namespace muster::collectives {
namespace {

constexpr std::string_view kDelimiters = ",;\t|";
constexpr auto kNowhere = std::string_view::npos;

void ReplaceAll(std::string& text, std::string_view from, std::string_view to) {
  for (size_t at = text.find(from); at != kNowhere; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
}

// Surrogates come out as two characters, which only a comment can hold.
std::string FromUtf16(std::string_view bytes, bool big_endian) {
  std::string text;
  for (size_t i = 0; i + 1 < bytes.size(); i += 2) {
    const unsigned unit = static_cast<uint8_t>(bytes[i + (big_endian ? 0 : 1)]) << 8U |
                          static_cast<uint8_t>(bytes[i + (big_endian ? 1 : 0)]);
    if (unit >= 0x800) text += static_cast<char>(0xE0 | unit >> 12);
    if (unit >= 0x80) text += static_cast<char>((unit >= 0x800 ? 0x80 : 0xC0) | (unit >> 6 & 0x3F));
    text += static_cast<char>(unit >= 0x80 ? 0x80 | (unit & 0x3F) : unit);
  }
  return text;
}

std::string Normalize(std::string_view bytes) {
  std::string text(bytes);
  if (bytes.size() >= 2) {
    const bool big_endian = bytes.starts_with("\xFE\xFF") || bytes[0] == '\0';
    if (big_endian || bytes.starts_with("\xFF\xFE") || bytes[1] == '\0') {
      text = FromUtf16(bytes, big_endian);
    }
  }
  for (const auto& [from, to] : {std::pair("\r\n", "\n"),
                                 {"\r", "\n"},
                                 {"\x1A", ""},
                                 {"\uFEFF", ""},
                                 {"\u200B", ""},
                                 {"\u00A0", " "},
                                 {"\u202F", " "},
                                 {"\u2009", " "},
                                 {"\u2212", "-"},
                                 {"\u2013", "-"},
                                 {"\u2019", "'"},
                                 {"\u201C", "\""},
                                 {"\u201D", "\""}}) {
    ReplaceAll(text, from, to);
  }
  // The no-break space of Windows-1252. In UTF-8 this byte never follows an ASCII one.
  for (size_t i = 1; i < text.size(); ++i) {
    if (text[i] == '\xA0' && static_cast<uint8_t>(text[i - 1]) < 0x80) text[i] = ' ';
  }
  std::transform(text.begin(), text.end(), text.begin(), [](char c) {
    return c >= 'A' && c <= 'Z' ? static_cast<char>(c + 'a' - 'A') : c;
  });
  return text;
}

// Also drops the marks with which a spreadsheet keeps a cell as text: 'x and ="x".
std::string Trim(std::string_view cell) {
  cell.remove_prefix(std::min(cell.find_first_not_of(" \t'="), cell.size()));
  return std::string(cell.substr(0, cell.find_last_not_of(" \t'") + 1));
}

// No cell that matters holds a line break, so a stray quote spoils one line and no more.
std::vector<std::string> SplitLine(std::string_view line, char delimiter) {
  std::vector<std::string> cells(1);
  bool quoted = false;
  for (const char c : line) {
    // A spreadsheet's error value, such as #N/A, fills a later cell and is no comment.
    const std::string& cell = cells.back();
    if (c == '#' && (cell.empty() ? cells.size() == 1 : cell.back() == ' ' || cell.back() == '\t'))
      break;
    if (c == '"') {
      quoted = !quoted;
    } else if (c == delimiter && !quoted) {
      cells.emplace_back();
    } else {
      cells.back() += c;
    }
  }
  for (std::string& cell : cells) cell = Trim(cell);
  while (!cells.empty() && cells.back().empty()) cells.pop_back();
  return cells;
}

Sheet Split(std::string_view text, char delimiter) {
  Sheet sheet{.delimiter = delimiter};
  for (int number = 1; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    std::vector<std::string> cells = SplitLine(line, delimiter);
    if (!cells.empty() && !cells[0].starts_with("sep=")) {
      sheet.rows.push_back({number, std::move(cells)});
    }
  }
  return sheet;
}

// How many cells start with a letter: separators inside numbers cannot add to that.
size_t CountWords(const Sheet& sheet) {
  size_t words = 0;
  for (const SheetRow& row : sheet.rows) {
    words += std::count_if(row.cells.begin(), row.cells.end(), [](const std::string& cell) {
      return cell[0] >= 'a' && cell[0] <= 'z';
    });
  }
  return words;
}

bool AllDigits(std::string_view text) {
  return !text.empty() && text.find_first_not_of("0123456789") == kNowhere;
}

// The digits of "1234" or of "1,234", with any one separator.
std::optional<std::string> Ungroup(std::string_view text) {
  const size_t first = text.find_first_of(",.' _");
  if (AllDigits(text)) return std::string(text);
  if (first > 3 || text[0] == '0' || (text.size() - first) % 4 != 0) {
    return std::nullopt;
  }
  std::string digits(text.substr(0, first));
  for (size_t at = first; at < text.size(); at += 4) {
    if (text[at] != text[first]) return std::nullopt;
    digits += text.substr(at + 1, 3);
  }
  return first > 0 && AllDigits(digits) ? std::optional(digits) : std::nullopt;
}

SheetNumber FromDigits(const std::string& digits, SheetNumber::Kind kind) {
  SheetNumber number{.kind = kind, .magnitude = std::numeric_limits<uint64_t>::max()};
  std::from_chars(digits.data(), digits.data() + digits.size(), number.magnitude);
  return number;
}

SheetNumber ReadScientific(std::string_view mantissa, std::string_view exponent) {
  if (exponent.starts_with('+')) exponent.remove_prefix(1);
  const size_t point = std::min(mantissa.find_first_of(".,"), mantissa.size());
  std::string digits(mantissa);
  digits.erase(point, 1);
  if (!AllDigits(digits) || !AllDigits(exponent) || exponent.size() > 2) return {};
  const size_t length = point + std::stoul(std::string(exponent));
  if (digits.find_first_not_of('0', length) != kNowhere) return {};
  const bool rounded = length > digits.size() && digits.find_first_not_of('0', 1) != kNowhere;
  digits.resize(length, '0');
  return FromDigits(digits, rounded ? SheetNumber::Kind::kRounded : SheetNumber::Kind::kExact);
}

SheetNumber ReadMagnitude(std::string_view text, char delimiter) {
  if (const size_t e = text.find('e'); e != kNowhere) {
    return ReadScientific(text.substr(0, e), text.substr(e + 1));
  }
  const std::optional<std::string> whole = Ungroup(text);
  const size_t point = text.find_last_of(".,");
  std::optional<std::string> before_zeros;
  // Where commas part the cells, the decimal mark is a point.
  if (point != kNowhere && text.find_first_not_of('0', point + 1) == kNowhere &&
      text.find(text[point]) == point && (text[point] == '.' || delimiter != ',' || !whole)) {
    before_zeros = Ungroup(text.substr(0, point));
  }
  if (whole && before_zeros) return {.kind = SheetNumber::Kind::kAmbiguous};
  if (!whole && !before_zeros) return {};
  return FromDigits(whole ? *whole : *before_zeros, SheetNumber::Kind::kExact);
}

}  // namespace

Sheet ReadSheet(std::string_view bytes) {
  const std::string text = Normalize(bytes);
  Sheet best = Split(text, kDelimiters[0]);
  for (const char delimiter : kDelimiters.substr(1)) {
    Sheet other = Split(text, delimiter);
    if (CountWords(other) > CountWords(best)) best = std::move(other);
  }
  return best;
}

SheetNumber ReadNumber(std::string_view cell, char delimiter) {
  const bool negative = cell.starts_with('-');
  if (negative || cell.starts_with('+')) cell.remove_prefix(1);
  SheetNumber number = ReadMagnitude(cell, delimiter);
  number.negative = negative;
  return number;
}

}  // namespace muster::collectives
