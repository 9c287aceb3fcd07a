// Loads settings from an environment that a test makes up.
#pragma once

#include <gtest/gtest.h>

#include <fstream>
#include <string>
#include <vector>

#include "config/settings.h"

namespace muster::config {

inline std::string Message(const absl::Status& status) { return std::string(status.message()); }

inline std::string WriteFile(const std::string& name, const std::string& content) {
  const std::string path = ::testing::TempDir() + "/" + name;
  std::ofstream(path, std::ios::binary) << content;
  return path;
}

inline std::vector<Interface> HostInterfaces() {
  return {{"lo", "127.0.0.1"},  {"docker0", "172.17.0.1"}, {"usb0", "169.254.3.1"},
          {"eth0", "10.0.0.5"}, {"eth1", "10.1.0.5"},      {"eth10", "10.2.0.5"},
          {"eth0", "fe80::5"},  {"eth1", "fd00::5"}};
}

inline absl::StatusOr<Settings> TryLoad(Variables environment, const Variables& options = {}) {
  environment.emplace("MUSTER_CONFIG", "/dev/null");
  return LoadSettings(options, environment, HostInterfaces);
}

inline Settings Load(const Variables& environment, const Variables& options = {}) {
  return TryLoad(environment, options).value();
}

}  // namespace muster::config
