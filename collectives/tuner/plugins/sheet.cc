#include "collectives/tuner/plugins/sheet.h"

#include <algorithm>
#include <boost/algorithm/string/case_conv.hpp>
#include <boost/algorithm/string/trim.hpp>
#include <boost/tokenizer.hpp>
#include <locale>
#include <utility>

namespace muster::collectives {
namespace {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

// The delimiter is the one that ends the line's first word. Splitting at all three kinds would turn
// the "2,0" of a file with semicolons into two valid cells.
char DelimiterOf(const std::string& line) {
  const size_t at = line.find_first_of(",;\t", line.find_first_not_of(" \t"));
  return at == std::string::npos ? ',' : line[at];
}

std::vector<std::string> SplitLine(const std::string& line) {
  const boost::escaped_list_separator<char> separator(/*e=*/"", {DelimiterOf(line)}, "\"");
  std::vector<std::string> cells;
  for (const std::string& token : boost::tokenizer(line, separator)) {
    // A '#' that begins a later cell is a spreadsheet's error value, such as #N/A, and no comment.
    const size_t comment =
        cells.empty() && token.starts_with('#') ? 0 : std::min(token.find(" #"), token.find("\t#"));
    const std::locale& ascii = std::locale::classic();
    cells.push_back(boost::to_lower_copy(boost::trim_copy(token.substr(0, comment), ascii), ascii));
    if (comment != std::string::npos) break;
  }
  while (!cells.empty() && cells.back().empty()) cells.pop_back();
  return cells;
}

}  // namespace

std::vector<SheetRow> SplitSheet(std::string_view text) {
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  std::vector<SheetRow> rows;
  for (int number = 1; !text.empty(); ++number) {
    const std::string line(text.substr(0, text.find_first_of("\r\n")));
    text.remove_prefix(line.size());
    text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<size_t>(1, text.size()));
    std::vector<std::string> cells = SplitLine(line);
    // Excel takes a first line of "sep=;" to name the delimiter.
    if (!cells.empty() && !cells[0].starts_with("sep=")) rows.push_back({number, std::move(cells)});
  }
  return rows;
}

}  // namespace muster::collectives
