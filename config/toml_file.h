// A TOML file as a flat list of keys, which keeps toml++ in one place.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace muster::config {

struct TomlEntry {
  std::string key;    // Dotted, within tables.
  std::string value;  // As it would stand in a variable; an array's items are joined by commas.
  std::string where;  // "FILE:LINE: KEY", to begin an error with.
};

// NotFound if the file is absent. Any other error gives the file and the line.
absl::StatusOr<std::vector<TomlEntry>> ReadTomlFile(const std::string& path);

}  // namespace muster::config
