#include "collectives/tuner/plugins/rules.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <climits>
#include <optional>
#include <span>

#include "collectives/tuner/plugins/sheet.h"

namespace muster::collectives {
namespace {

using Names = std::span<const std::string_view>;

// A name's index in each of these lists is its value in abi.h.
constexpr auto kCollectives = std::to_array<std::string_view>(
    {"broadcast", "reduce", "allgather", "reducescatter", "allreduce"});
constexpr auto kAlgorithms = std::to_array<std::string_view>(
    {"tree", "ring", "collnet_direct", "collnet_chain", "nvls", "nvls_tree", "pat"});
constexpr auto kProtocols = std::to_array<std::string_view>({"ll", "ll128", "simple"});

enum Column : uint8_t {
  kCollective,
  kMinBytes,
  kMaxBytes,
  kAlgorithm,
  kProtocol,
  kChannels,
  kNodes,
  kRanks,
  kOperations,
  kRegistered,
  kColumns
};

// The names that a header row may give each column. Messages use the first name.
constexpr std::array<std::array<std::string_view, 3>, kColumns> kHeadings = {{
    {"collective", "collective_type", "colltype"},
    {"min_bytes", "min_size", "min"},
    {"max_bytes", "max_size", "max"},
    {"algorithm", "algo"},
    {"protocol", "proto"},
    {"channels", "nchannels", "num_channels"},
    {"nNodes", "nodes", "num_nodes"},
    {"nRanks", "ranks", "num_ranks"},
    {"numPipeOps", "pipeops"},
    {"regBuff", "registered"},
}};

// Reduces a name to a form in which "Min Bytes", "min_bytes" and "minBytes" are equal.
std::string Squeeze(std::string_view name) {
  std::string squeezed;
  for (const char c : name) {
    if (c != '_' && c != '-' && c != ' ') squeezed += static_cast<char>(c | 0x20);
  }
  return squeezed;
}

std::optional<int> IndexOf(Names names, std::string_view cell) {
  for (size_t i = 0; i < names.size() && !cell.empty(); ++i) {
    if (Squeeze(names[i]) == Squeeze(cell)) return static_cast<int>(i);
  }
  return std::nullopt;
}

std::string Quoted(const std::string& cell) {
  std::string shown = cell.substr(0, 40);
  std::replace_if(shown.begin(), shown.end(), [](uint8_t c) { return c < ' '; }, '?');
  return '"' + shown + '"';
}

// For each Column, the index of its cell in a row; and how many cells a row may have.
struct Layout {
  static constexpr size_t kAbsent = SIZE_MAX;
  std::array<size_t, kColumns> at{};
  size_t min_cells = 0;
  size_t max_cells = 0;
};

// The layout of a file without a header: NCCL's order, with the last two columns optional.
Layout PlainLayout(size_t indent) {
  Layout layout{.min_cells = indent + kRanks + 1, .max_cells = indent + kColumns};
  for (size_t column = 0; column < kColumns; ++column) layout.at[column] = indent + column;
  return layout;
}

// A row is a header if it names every column before kChannels.
std::optional<Layout> ReadHeader(const SheetRow& row) {
  Layout layout{.max_cells = row.cells.size()};
  layout.at.fill(Layout::kAbsent);
  for (size_t i = 0; i < row.cells.size(); ++i) {
    for (size_t column = 0; column < kColumns; ++column) {
      if (IndexOf(kHeadings[column], row.cells[i])) layout.at[column] = i;
    }
  }
  const bool complete = std::count(&layout.at[0], &layout.at[kChannels], Layout::kAbsent) == 0;
  return complete ? std::optional(layout) : std::nullopt;
}

// Turns one row into a rule. If error() is not empty afterwards, the rule must not be used.
class RowReader {
 public:
  RowReader(const SheetRow& row, const Layout& layout) : row_(row), layout_(layout) {}

  TuningRule Read() {
    if (row_.cells.size() < layout_.min_cells || row_.cells.size() > layout_.max_cells) {
      error_ = "it has " + std::to_string(row_.cells.size()) + " cells, not " +
               (layout_.min_cells > 0 ? std::to_string(layout_.min_cells) + " to " : "") +
               std::to_string(layout_.max_cells);
    }
    const TuningRule rule{.collective = Name(kCollective, kCollectives),
                          .min_bytes = Bytes(kMinBytes),
                          .max_bytes = Bytes(kMaxBytes),
                          .algorithm = Name(kAlgorithm, kAlgorithms),
                          .protocol = Name(kProtocol, kProtocols),
                          .channels = Count(kChannels, INT_MAX),
                          .nodes = Count(kNodes, INT_MAX),
                          .ranks = Count(kRanks, INT_MAX),
                          .operations = Count(kOperations, INT_MAX),
                          .registered = Count(kRegistered, 1)};
    if (rule.min_bytes > rule.max_bytes) Reject(kMinBytes, "is above max_bytes");
    return rule;
  }

  const std::string& error() const { return error_; }

 private:
  std::string Cell(Column column) const {
    return layout_.at[column] < row_.cells.size() ? row_.cells[layout_.at[column]] : "";
  }

  std::string Quote(Column column) const {
    return std::string(kHeadings[column][0]) + " " + Quoted(Cell(column)) + " ";
  }

  void Reject(Column column, const std::string& why) {
    if (error_.empty()) error_ = Quote(column) + why;
  }

  int Name(Column column, Names names) {
    if (const std::optional<int> index = IndexOf(names, Cell(column))) return *index;
    std::string known;
    for (const std::string_view name : names) known += " " + std::string(name);
    Reject(column, "is none of" + known);
    return 0;
  }

  // Spreadsheets write 1,024, 1.024 and 1.07374E+09, whose values depend on a locale or have lost
  // digits. Only plain digits are safe to read.
  uint64_t Number(Column column, uint64_t most) {
    const std::string cell = Cell(column);
    const char* const end = cell.data() + cell.size();
    uint64_t number = 0;
    const auto [stop, error] = std::from_chars(cell.data(), end, number);
    if (stop != end || error == std::errc::invalid_argument) {
      Reject(column, "is not a whole number written with digits alone");
    } else if (error != std::errc() || number > most) {
      Reject(column, "is above " + std::to_string(most));
    }
    return std::min(number, most);
  }

  uint64_t Bytes(Column column) {
    return column == kMaxBytes && Cell(column) == "-1" ? UINT64_MAX : Number(column, UINT64_MAX);
  }

  int Count(Column column, int most) {
    if (Cell(column).empty() || Cell(column) == "-1") return TuningRule::kAny;
    return static_cast<int>(Number(column, most));
  }

  const SheetRow& row_;
  const Layout& layout_;
  std::string error_;
};

// How many empty columns lie to the left of every row.
size_t Indent(const std::vector<SheetRow>& rows) {
  size_t indent = SIZE_MAX;
  for (const SheetRow& row : rows) {
    const auto first = std::find_if(row.cells.begin(), row.cells.end(),
                                    [](const std::string& cell) { return !cell.empty(); });
    indent = std::min<size_t>(indent, first - row.cells.begin());
  }
  return rows.empty() ? 0 : indent;
}

}  // namespace

TuningRules ParseTuningRules(std::string_view text) {
  const std::vector<SheetRow> rows = SplitSheet(text);
  Layout layout = PlainLayout(Indent(rows));
  TuningRules parsed;
  bool above_header = std::any_of(rows.begin(), rows.end(),
                                  [](const SheetRow& row) { return ReadHeader(row).has_value(); });
  for (const SheetRow& row : rows) {
    const std::string where = "line " + std::to_string(row.line) + ": ";
    if (const std::optional<Layout> header = ReadHeader(row)) {
      layout = *header;
      above_header = false;
      for (size_t i = 0; i < row.cells.size(); ++i) {
        if (!row.cells[i].empty() && std::count(layout.at.begin(), layout.at.end(), i) == 0) {
          parsed.problems.push_back(where + "column " + Quoted(row.cells[i]) + " is not read");
        }
      }
      continue;
    }
    if (above_header && !IndexOf(kCollectives, row.cells[0])) continue;  // A title.
    RowReader reader(row, layout);
    const TuningRule rule = reader.Read();
    if (!reader.error().empty()) {
      parsed.problems.push_back(where + reader.error() + "; the row is left out");
      continue;
    }
    parsed.rules.push_back(rule);
  }
  return parsed;
}

}  // namespace muster::collectives
