// A TOML file as a flat list of keys, which keeps toml++ in one place.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_join.h"

namespace muster::config {

struct TomlEntry {
  std::string key;                 // Dotted, within tables.
  std::vector<std::string> items;  // An array's, or the one value, as text.
  std::string where;               // "FILE:LINE: KEY", to begin an error with.

  // As it would stand in a variable.
  [[nodiscard]] std::string value() const { return absl::StrJoin(items, ","); }
};

// NotFound if the file is absent. Any other error gives the file and the line.
absl::StatusOr<std::vector<TomlEntry>> ReadTomlFile(const std::string& path);

}  // namespace muster::config
