// Splits delimited text, as spreadsheets and people save it, into rows of cells.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace muster::collectives {

struct SheetRow {
  int line = 0;
  // Unquoted, trimmed and in lower case. A comment and empty cells at the row's end are left out.
  std::vector<std::string> cells;
};

// `text` is UTF-8, with commas, semicolons or tabs between cells. A line with no cell gives no row.
std::vector<SheetRow> SplitSheet(std::string_view text);

}  // namespace muster::collectives
