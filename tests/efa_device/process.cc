#include "tests/efa_device/process.h"

#include <sys/prctl.h>
#include <unistd.h>

#include <random>

#include "tests/efa_device/settings.h"

namespace muster::efa_device {

Process::Process()
    : state_(CurrentSettings().dir),
      shared_(state_.Allocate<SharedProcess>()),
      token_(uint64_t{std::random_device()()} << 32 | getpid()) {
  // Lets peers copy under Yama's restrictions. Without Yama the call fails, and is not needed.
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  shared_.pid = getpid();
  shared_.host = CurrentSettings().host;
  shared_.token = token_;
  shared_.token_address = reinterpret_cast<uintptr_t>(&token_);
  shared_.next = state_->processes;
  while (!state_->processes.compare_exchange_weak(shared_.next, state_.OffsetOf(&shared_))) {
  }
}

void Process::Count(int nic, Counter counter, int64_t amount, Counter peak) {
  for (Counters* counters : {&shared_.total, &shared_.nics[nic]}) {
    const uint64_t value = std::atomic_ref(counters->*counter) += amount;
    if (peak == nullptr) continue;
    const std::atomic_ref highest(counters->*peak);
    for (uint64_t seen = highest; seen < value && !highest.compare_exchange_weak(seen, value);) {
    }
  }
}

bool Process::Pin(int nic, uint64_t bytes) {
  if ((pinned_ += bytes) > CurrentSettings().memlock) {
    pinned_ -= bytes;
    return false;
  }
  Count(nic, &Counters::pinned_bytes, bytes, &Counters::peak_pinned_bytes);
  return true;
}

void Process::Unpin(int nic, uint64_t bytes) {
  Count(nic, &Counters::pinned_bytes, -bytes);
  pinned_ -= bytes;
}

}  // namespace muster::efa_device
