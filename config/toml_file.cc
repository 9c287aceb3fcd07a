#include "config/toml_file.h"

#include <toml++/toml.h>

#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "config/file.h"

namespace muster::config {
namespace {

std::optional<std::string> ScalarText(const toml::node& node) {
  if (const auto* text = node.as_string()) return text->get();
  if (const auto* integer = node.as_integer()) return absl::StrCat(integer->get());
  if (const auto* real = node.as_floating_point()) return absl::StrCat(real->get());
  if (const auto* flag = node.as_boolean()) return flag->get() ? "true" : "false";
  return std::nullopt;
}

std::optional<std::vector<std::string>> Items(const toml::node& node) {
  std::vector<std::string> items;
  const toml::array* array = node.as_array();
  for (size_t i = 0; i < (array != nullptr ? array->size() : 1); ++i) {
    std::optional<std::string> text = ScalarText(array != nullptr ? (*array)[i] : node);
    if (!text) return std::nullopt;
    items.push_back(*std::move(text));
  }
  return items;
}

absl::StatusOr<std::vector<TomlEntry>> Flatten(const toml::table& top, const std::string& path) {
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
      const std::optional<std::vector<std::string>> items = Items(node);
      if (!items) {
        return absl::InvalidArgumentError(where + ": must be a string, a number or a list of them");
      }
      entries.push_back({key, *items, where});
    }
  }
  return entries;
}

}  // namespace

absl::StatusOr<std::vector<TomlEntry>> ReadTomlFile(const std::string& path) {
  const absl::StatusOr<std::string> text = ReadTextFile(path);
  if (!text.ok()) return text.status();
  try {
    return Flatten(toml::parse(*text), path);
  } catch (const toml::parse_error& error) {
    return absl::InvalidArgumentError(
        absl::StrCat(path, ":", error.source().begin.line, ": ", error.what()));
  }
}

}  // namespace muster::config
