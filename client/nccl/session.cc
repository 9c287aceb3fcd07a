#include "client/nccl/session.h"

#include <array>
#include <cerrno>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <limits>
#include <mutex>
#include <optional>
#include <string_view>

#include "client/nccl/abi.h"
#include "muster/observe.h"

namespace muster::nccl {
namespace {

constexpr int kAnySize = std::numeric_limits<int>::max();

// Goes to stderr, since NCCL's own log is silent by default.
void Warn(const std::string& text) { std::fprintf(stderr, "muster: warning: %s\n", text.c_str()); }

// After any other exit, the observer finds the rank dead, and names it.
void EndIfClean(int status, void* /*unused*/) {
  if (status == 0) muster_observe_end(nullptr);
}

// Returns the size of the largest communicator that fits the job, or nothing if a later
// communicator is to try again.
std::optional<int> Start(const Identity& first) {
  int largest = kAnySize;
  if (muster_observe_start(nullptr) != MUSTER_OK) {
    if (first.size == 1) return std::nullopt;
    const std::string rendezvous = first.Name();
    const muster_observed_job job = {.size = sizeof job,
                                     .rank = first.rank,
                                     .world_size = first.size,
                                     .rendezvous = rendezvous.c_str(),
                                     .program = program_invocation_short_name};
    if (muster_observe_start(&job) != MUSTER_OK) {
      Warn(std::string("NCCL's calls are not observed: ") + muster_last_error());
      return 0;
    }
    largest = first.size;
  }
  on_exit(EndIfClean, nullptr);
  return largest;
}

bool ReadWantsKernelEvents() {
  const char* text = std::getenv("NCCL_PROFILE_EVENT_MASK");  // NOLINT(concurrency-mt-unsafe)
  if (text == nullptr) return false;
  char* end = nullptr;
  const bool hexadecimal = std::string_view(text).find_first_of("xX") != std::string_view::npos;
  const uint64_t mask = std::strtoull(text, &end, hexadecimal ? 16 : 10);
  if (std::string_view(end).find_first_not_of(" \t\r\n") == std::string_view::npos) {
    return (mask & uint64_t{kKernelCh}) != 0;
  }
  Warn("NCCL_PROFILE_EVENT_MASK is not a number, and is ignored; 64 follows calls on the GPU");
  return false;
}

}  // namespace

std::string Identity::Name() const {
  std::array<char, 32> name{};
  std::snprintf(name.data(), name.size(), "nccl-%016" PRIx64, hash);
  return name.data();
}

bool JoinJob(const Identity& communicator) {
  static std::mutex mutex;
  static std::optional<int> largest;
  const std::lock_guard lock(mutex);
  if (!largest) largest = Start(communicator);
  if (largest > 0 && communicator.size > largest) {
    StepAside(
        "no launcher gives this process a rank, and its first communicator was not its largest");
    largest = 0;
  }
  return communicator.size <= largest;
}

bool WantsKernelEvents() {
  static const bool wanted = ReadWantsKernelEvents();
  return wanted;
}

void StepAside(const std::string& why) {
  Warn(why + "; the process goes on unobserved");
  muster_observe_end((MUSTER_OBSERVE_STEPPED_ASIDE + why).c_str());
}

}  // namespace muster::nccl
