#include "config/toml_file.h"

#include <toml++/toml.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "config/file.h"

namespace muster::config {
namespace {

using Lines = std::vector<absl::string_view>;

// A decimal such as 1.10 keeps its spelling, since it may be a job's or a switch's name. Other
// forms, such as 1e3, give their value.
std::string RealText(const toml::value<double>& real, const Lines& lines) {
  const toml::source_region& region = real.source();
  const absl::string_view spelling =
      absl::ClippedSubstr(lines[region.begin.line - 1], region.begin.column - 1,
                          region.end.column - region.begin.column);
  double value = 0;
  const bool is_decimal = spelling.find_first_not_of("0123456789.") == absl::string_view::npos &&
                          absl::SimpleAtod(spelling, &value) && value == real.get();
  return is_decimal ? std::string(spelling) : absl::StrCat(real.get());
}

std::optional<std::string> ScalarText(const toml::node& node, const Lines& lines) {
  if (const auto* text = node.as_string()) return text->get();
  if (const auto* integer = node.as_integer()) return absl::StrCat(integer->get());
  if (const auto* real = node.as_floating_point()) return RealText(*real, lines);
  if (const auto* flag = node.as_boolean()) return flag->get() ? "true" : "false";
  return std::nullopt;
}

std::optional<std::vector<std::string>> Items(const toml::node& node, const Lines& lines) {
  std::vector<std::string> items;
  const toml::array* array = node.as_array();
  for (size_t i = 0; i < (array != nullptr ? array->size() : 1); ++i) {
    std::optional<std::string> text = ScalarText(array != nullptr ? (*array)[i] : node, lines);
    if (!text) return std::nullopt;
    items.push_back(*std::move(text));
  }
  return items;
}

absl::StatusOr<std::vector<TomlEntry>> Flatten(const toml::table& top, const Lines& lines,
                                               const std::string& path) {
  std::vector<TomlEntry> entries;
  std::vector<std::pair<std::string, const toml::table*>> pending = {{"", &top}};
  while (!pending.empty()) {
    const auto [prefix, table] = std::move(pending.back());
    pending.pop_back();
    for (const auto& [name, node] : *table) {
      const std::string key = prefix + std::string(name.str());
      if (node.is_table()) {
        pending.emplace_back(key + ".", node.as_table());
        continue;
      }
      const std::string where = absl::StrCat(path, ":", node.source().begin.line, ": ", key);
      const std::optional<std::vector<std::string>> items = Items(node, lines);
      if (!items) {
        return absl::InvalidArgumentError(where + ": must be a string, a number or a list of them");
      }
      entries.push_back({key, *items, where});
    }
  }
  return entries;
}

// Advice for a line that does not parse, if it has a key and a value without quotes. The advice
// repeats nothing but the key, since the rest may be a secret.
std::string AdviceOnQuotes(absl::string_view line) {
  const std::pair<absl::string_view, absl::string_view> sides =
      absl::StrSplit(line, absl::MaxSplits('=', 1));
  const absl::string_view key = absl::StripAsciiWhitespace(sides.first);
  const auto is_of_a_key = [](char c) { return absl::ascii_islower(c) || c == '_' || c == '.'; };
  if (!std::ranges::all_of(key, is_of_a_key) || sides.second.empty() ||
      sides.second.find_first_of("\"'") != absl::string_view::npos) {
    return "";
  }
  return absl::StrCat("; if the value is text, write ", key, " = \"...\"");
}

}  // namespace

absl::StatusOr<std::vector<TomlEntry>> ReadTomlFile(const std::string& path) {
  const absl::StatusOr<std::string> text = ReadTextFile(path);
  if (!text.ok()) return text.status();
  const Lines lines = absl::StrSplit(*text, '\n');
  try {
    return Flatten(toml::parse(*text), lines, path);
  } catch (const toml::parse_error& error) {
    const size_t line = std::clamp<size_t>(error.source().begin.line, 1, lines.size());
    return absl::InvalidArgumentError(
        absl::StrCat(path, ":", line, ": ", error.what(), AdviceOnQuotes(lines[line - 1])));
  }
}

}  // namespace muster::config
