#include "collectives/tuner/plugins/rules.h"

#include <algorithm>
#include <array>
#include <climits>
#include <optional>
#include <span>

#include "collectives/tuner/plugins/sheet.h"

namespace muster::collectives {
namespace {

using Names = std::span<const std::string_view>;

// Each is in the order of the interface's values.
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

// What a header may call each column; messages use the first.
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

// Where each column is in a row.
struct Layout {
  static constexpr size_t kAbsent = SIZE_MAX;
  std::array<size_t, kColumns> at{};
  size_t min_cells = 0;
  size_t max_cells = 0;
};

Layout PlainLayout(size_t indent) {
  Layout layout{.min_cells = indent + kRanks + 1, .max_cells = indent + kColumns};
  for (size_t column = 0; column < kColumns; ++column) layout.at[column] = indent + column;
  return layout;
}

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

// Reads one row, and keeps the first thing that is wrong with it.
class RowReader {
 public:
  RowReader(const SheetRow& row, const Layout& layout, char delimiter)
      : row_(row), layout_(layout), delimiter_(delimiter) {}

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
  const std::string& caution() const { return caution_; }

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

  SheetNumber Number(Column column) {
    const SheetNumber number = ReadNumber(Cell(column), delimiter_);
    if (number.kind == SheetNumber::Kind::kInvalid) Reject(column, "is not a whole number");
    if (number.kind == SheetNumber::Kind::kAmbiguous) {
      Reject(column, "can be read in two ways; write it with digits alone");
    }
    if (number.kind == SheetNumber::Kind::kRounded) {
      caution_ =
          Quote(column) + "may have lost digits; read as " + std::to_string(number.magnitude);
    }
    return number;
  }

  uint64_t Bytes(Column column) {
    const SheetNumber number = Number(column);
    if (number.negative && column == kMaxBytes && number.magnitude == 1) return UINT64_MAX;
    if (number.negative) Reject(column, "is negative");
    return number.magnitude;
  }

  int Count(Column column, uint64_t most) {
    if (Cell(column).empty()) return TuningRule::kAny;
    const SheetNumber number = Number(column);
    if (number.negative && number.magnitude == 1) return TuningRule::kAny;
    if (number.negative || number.magnitude > most) {
      Reject(column, "is neither -1 nor from 0 to " + std::to_string(most));
    }
    return static_cast<int>(std::min(number.magnitude, most));
  }

  const SheetRow& row_;
  const Layout& layout_;
  char delimiter_;
  std::string error_;
  std::string caution_;
};

// Of the empty columns to the left of every row.
size_t Indent(const Sheet& sheet) {
  size_t indent = SIZE_MAX;
  for (const SheetRow& row : sheet.rows) {
    const auto first = std::find_if(row.cells.begin(), row.cells.end(),
                                    [](const std::string& cell) { return !cell.empty(); });
    indent = std::min<size_t>(indent, first - row.cells.begin());
  }
  return sheet.rows.empty() ? 0 : indent;
}

}  // namespace

TuningRules ParseTuningRules(std::string_view file) {
  const Sheet sheet = ReadSheet(file);
  Layout layout = PlainLayout(Indent(sheet));
  TuningRules parsed;
  bool above_header = std::any_of(sheet.rows.begin(), sheet.rows.end(),
                                  [](const SheetRow& row) { return ReadHeader(row).has_value(); });
  for (const SheetRow& row : sheet.rows) {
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
    RowReader reader(row, layout, sheet.delimiter);
    const TuningRule rule = reader.Read();
    if (!reader.error().empty()) {
      parsed.problems.push_back(where + reader.error() + "; the row is left out");
      continue;
    }
    if (!reader.caution().empty()) parsed.problems.push_back(where + reader.caution());
    parsed.rules.push_back(rule);
  }
  return parsed;
}

}  // namespace muster::collectives
