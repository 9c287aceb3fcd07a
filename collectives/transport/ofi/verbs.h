// The two questions that the efa provider puts to rdma-core, and on whose answers it may abort the
// process. Muster asks them first. rdma-core is loaded on first use.
#pragma once

#include <cstdint>
#include <optional>

namespace muster::collectives::ofi {

// Whether registered memory survives fork() unaided: Linux 5.13 and rdma-core 35, or later.
bool ForkNeedsNoHelp();

struct VerbsDevice {
  uint32_t part = 0;  // Such as 0xefa1.
  bool reads_by_rdma = false;
};
// The provider goes by the host's first EFA device. Nothing if there is none that can be opened.
std::optional<VerbsDevice> FirstEfaDevice();

}  // namespace muster::collectives::ofi
