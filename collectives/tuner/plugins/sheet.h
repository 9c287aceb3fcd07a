// Delimited text, as spreadsheets and people save it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace muster::collectives {

struct SheetRow {
  int line = 0;
  // Unquoted, trimmed and in lower case, without a comment or empty cells at the end. Never empty.
  std::vector<std::string> cells;
};

struct Sheet {
  char delimiter = ',';
  std::vector<SheetRow> rows;
};

// Takes UTF-8 or UTF-16, any line ending, and commas, semicolons, tabs or bars between cells.
Sheet ReadSheet(std::string_view bytes);

struct SheetNumber {
  enum class Kind : uint8_t {
    kExact,
    kRounded,    // "1.07374E+09"
    kAmbiguous,  // "1.000": one, or a thousand.
    kInvalid,
  };
  Kind kind = Kind::kInvalid;
  bool negative = false;
  uint64_t magnitude = 0;  // Stops at the type's maximum.
};

// A whole number, with or without separators of thousands, a zero fraction or an exponent.
SheetNumber ReadNumber(std::string_view cell, char delimiter);

}  // namespace muster::collectives
