// What the launcher that started this process says about it.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace muster::config {

// A value that is yet to be checked, and the variable, option or key to blame if it is bad.
struct Value {
  std::string text;
  std::string source;
  std::string verbatim;  // `text` before Trim. Only Sources::Read fills this in.
};

struct Launch {
  std::string launcher;                 // Empty where none was detected.
  std::map<std::string, Value> values;  // Under the names of the MUSTER_* variables.
  std::string step;
  std::string hosts;         // For ParseHosts; holds for the launcher's own size only.
  bool single_host = false;  // All ranks are on this one.
  Value root_host;
  bool root_is_here = false;  // The launcher tells only the other hosts this one's address.
  std::string master_port;    // Taken by PyTorch.
  std::vector<std::string> warnings;
};

// Where launchers are nested, such as torchrun under srun, the inner one counts.
Launch DetectLaunch(const std::map<std::string, std::string>& environment);

}  // namespace muster::config
