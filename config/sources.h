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
  // Checks a value, and stores it if it is good. `name` is the variable that the value came under.
  using Parser = std::function<absl::Status(const std::string& name, const Value& value)>;

  // Reads the config file and NCCL's, and warns of misspelt MUSTER_* names.
  Sources(const Variables& options, const Variables& environment, const Launch& launch);

  // Calls `parse` with the value of highest precedence under any of `names`. A bad value in an
  // NCCL_* variable may be meant for NCCL alone, so it is only a warning, and the next is tried.
  void Read(std::initializer_list<const char*> names, const Parser& parse);

  // The text that Read has accepted under `name`, from any source. Empty if there is none, as when
  // another spelling of the setting has won.
  [[nodiscard]] std::string Accepted(const char* name) const;

  // The first error that the constructor or Read has met.
  [[nodiscard]] const absl::Status& status() const { return status_; }
  [[nodiscard]] const std::vector<std::string>& warnings() const { return warnings_; }

 private:
  using Layer = std::map<std::string, Value>;

  void WarnOfUnknownNames(const Variables& environment);
  Layer ReadConfigFile();
  // `named` is for the file of NCCL_CONF_FILE, whose absence gets a warning.
  Layer ReadNcclFile(const std::string& path, bool named);

  std::vector<Layer> layers_;
  Variables accepted_;
  absl::Status status_;
  std::vector<std::string> warnings_;
};

}  // namespace muster::config
