// Linked into tests. Its references also keep the linker from dropping libefa_device.so as unused.
#include "tests/efa_device/control.h"

#include <unistd.h>

namespace muster::efa_device {

Counters ReadCounters(int nic) {
  Counters counters{};
  efa_device_count(efa_device_dir(), getpid(), kAll, nic, &counters);
  return counters;
}

void Cut(int nic) { efa_device_cut(efa_device_dir(), efa_device_host(), nic, true); }

void Mend(int nic) { efa_device_cut(efa_device_dir(), efa_device_host(), nic, false); }

}  // namespace muster::efa_device
