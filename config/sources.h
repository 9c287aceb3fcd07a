// The places that a setting can come from, in their order of precedence.
#pragma once

#include <functional>
#include <initializer_list>
#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "config/launcher.h"

namespace muster::config {

class Sources {
 public:
  using Variables = std::map<std::string, std::string>;
  // Checks a value, and keeps it if it is good. `name` is the spelling that it was found under.
  using Parser = std::function<absl::Status(const std::string& name, const Value& value)>;

  // The arguments must outlive this. Reads the config file, and warns of misspelt names.
  Sources(const Variables& options, const Variables& environment, const Launch& launch);

  // Gives `parse` the value of highest precedence under any of `names`. After a bad value in one
  // of NCCL's variables it gets the next.
  void Read(std::initializer_list<const char*> names, const Parser& parse);

  // The first error.
  [[nodiscard]] const absl::Status& status() const { return status_; }
  [[nodiscard]] const std::vector<std::string>& warnings() const { return warnings_; }

 private:
  using Layer = std::map<std::string, Value>;

  void WarnOfUnknownNames(const Variables& environment);
  Layer ReadConfigFile();

  std::vector<Layer> layers_;
  absl::Status status_;
  std::vector<std::string> warnings_;
};

}  // namespace muster::config
