// Loads settings from an environment that a test makes up.
#pragma once

#include <gtest/gtest.h>

#include <fstream>
#include <string>

#include "config/settings.h"

namespace muster::config {

inline std::string Message(const absl::Status& status) { return std::string(status.message()); }

inline std::string WriteFile(const std::string& name, const std::string& content) {
  const std::string path = ::testing::TempDir() + "/" + name;
  std::ofstream(path, std::ios::binary) << content;
  return path;
}

inline absl::StatusOr<Settings> TryLoad(Variables environment, const Variables& options = {}) {
  environment.emplace("MUSTER_CONFIG", "/dev/null");
  return LoadSettings(options, environment);
}

inline Settings Load(const Variables& environment, const Variables& options = {}) {
  return TryLoad(environment, options).value();
}

}  // namespace muster::config
