// `muster run` around torchrun itself. The nodes' wrappers form an observed job of their own, so
// that `muster why` can name a node that never comes, before torchrun has started any worker.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "client/observe/attachment.h"

namespace muster::cli {

// What torchrun's arguments and PET_* variables say of its rendezvous.
struct TorchrunNode {
  int nodes = 1;  // The fewest with which the job starts.
  std::optional<int> number;
  int ranks_per_node = 0;  // 0 if that is not a number, as with "gpu".
  config::HostPort rendezvous;
  std::string job;
};

// Nothing unless the command is torchrun for several nodes, with a rendezvous on one of them.
std::optional<TorchrunNode> ReadTorchrun(const std::vector<std::string>& command,
                                         const config::Variables& environment);

// Nothing if the observer is off. A failure is only a warning.
std::optional<client::Attachment> AnnounceNode(const TorchrunNode& node,
                                               const config::Variables& environment);

}  // namespace muster::cli
