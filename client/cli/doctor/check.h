// One line of `muster doctor`.
#pragma once

#include <cstdint>
#include <string>

namespace muster::cli {

struct Check {
  enum class Level : uint8_t {
    kOk,
    kNote,  // Worth knowing, and no fault.
    kWarn,  // May hurt a job.
    kFail,  // Will stop one; doctor exits 1.
  };
  Level level = Level::kOk;
  std::string name;  // Short and stable, for scripts: "open files".
  std::string text;
  std::string next;  // What to do about it, if anything.
};

}  // namespace muster::cli
