// A TOML file as a flat list of keys, so that only one source file has to compile toml++.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_join.h"

namespace muster::config {

struct TomlEntry {
  std::string key;                 // "reports.max_age" for a key within a table.
  std::vector<std::string> items;  // The elements of an array, or the one value, as text.
  std::string where;               // "FILE:LINE: KEY", to begin an error with.

  // The value as an environment variable would hold it.
  [[nodiscard]] std::string value() const { return absl::StrJoin(items, ","); }
};

// NotFound if the file is absent. Any other error gives the file and the line.
absl::StatusOr<std::vector<TomlEntry>> ReadTomlFile(const std::string& path);

}  // namespace muster::config
