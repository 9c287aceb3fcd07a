// What a test can do to the emulated device from outside. tests/harness/efa.py calls the same C
// functions, and lists the counters in the same order.
#pragma once

#include <cstdint>

namespace muster::efa_device {

struct Counters {
  uint64_t packets_sent;
  uint64_t bytes_sent;
  uint64_t rdma_reads;
  uint64_t bytes_read;
  uint64_t not_ready;      // Sends that ended with "receiver not ready".
  uint64_t registrations;  // Ever made, the provider's own included.
  uint64_t pinned_bytes;
  uint64_t peak_pinned_bytes;
  uint64_t bytes_in_flight;  // Of sends and reads, from posting until the completion is polled.
  uint64_t peak_bytes_in_flight;
  uint64_t queue_pairs;  // Open now.
};

inline constexpr int kAll = -1;

// These three are for the calling process, and its host.
Counters ReadCounters(int nic = kAll);
void Cut(int nic = kAll);
void Mend(int nic = kAll);

}  // namespace muster::efa_device

#pragma GCC visibility push(default)
extern "C" {

// Adds up the counters of the processes that match. `pid`, `host` and `nic` may each be kAll.
void efa_device_count(const char* dir, int pid, int host, int nic,
                      muster::efa_device::Counters* sum);
// A NIC that is cut neither sends nor answers, not even to itself. `nic` may be kAll.
void efa_device_cut(const char* dir, int host, int nic, bool cut);
// Reads this process's variables again. Only those from MEMLOCK down in README.md may have changed.
void efa_device_reload();
// This process's EFA_DEVICE_DIR and EFA_DEVICE_HOST.
const char* efa_device_dir();
int efa_device_host();
}
#pragma GCC visibility pop
