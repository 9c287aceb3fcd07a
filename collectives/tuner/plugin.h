// A tuner plugin's library: found as NCCL finds it, with every version behind one interface.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "collectives/tuner/abi.h"

namespace muster::collectives {

using CostTable = std::array<float, size_t{TUNER_ALGORITHMS} * TUNER_PROTOCOLS>;

constexpr size_t CellOf(int algorithm, int protocol) {
  return static_cast<size_t>(algorithm) * TUNER_PROTOCOLS + protocol;
}

// The functions of a Plugin return the plugin's own result code. The library is never unloaded.
struct Plugin {
  // The arguments of `init`. They must outlive the context, because a plugin may keep pointers to
  // them.
  struct Setup {
    uint64_t communicator = 0;
    size_t ranks = 0;
    size_t nodes = 0;
    tuner_logger log = nullptr;
    tuner_domains domains{};
    tuner_constants constants{};
  };

  // The error is NotFound, and lists each file that was tried with the reason that it failed.
  static absl::StatusOr<Plugin> Load(const std::string& name);

  std::string name;
  std::string file;
  int version = 0;
  std::function<int(Setup& setup, void** context)> init;
  std::function<int(void* context, int collective, size_t bytes, int operations, CostTable& costs,
                    int* channels)>
      choose;
  tuner_finalize finalize = nullptr;  // May be null.
};

}  // namespace muster::collectives
