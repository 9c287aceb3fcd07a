// What the launcher that started this process says about it.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "absl/status/status.h"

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
  Value step;
  // Why the launcher's variables give no rank although they seem to; usually empty.
  std::string no_rank_because;

  // The next four describe the launcher's own processes, so they apply only to a job of that size.
  Value hosts;               // In the form of MUSTER_HOSTS; empty where the placement is unknown.
  absl::Status hosts_error;  // Why the launcher's list could not be read.
  bool single_host = false;  // All ranks are on this host.
  // Whether this process starts the root. Set only where rank 0 may not be on `root_host`.
  std::optional<bool> starts_root;

  bool several_hosts = false;  // The launcher says that it has started ranks on other hosts too.

  Value root_host;
  absl::Status root_host_error;  // Why NCCL_COMM_ID, the last resort, gives no host.
  // The root is on this host, whose address the launcher tells only to the other hosts.
  bool root_is_here = false;
  std::string master_port;  // PyTorch or NCCL listens there, so the root must not.
};

// Where launchers are nested, such as torchrun under srun, the inner one counts.
Launch DetectLaunch(const std::map<std::string, std::string>& environment);

}  // namespace muster::config
