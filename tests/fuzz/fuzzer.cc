// libFuzzer's entry. MUSTERTEST_FUZZ names the target.

#include <cstdint>
#include <cstdlib>

#include "tests/fuzz/targets.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const char* const name = std::getenv("MUSTERTEST_FUZZ");
  static const auto target = muster::fuzz::Targets().at(name == nullptr ? "frames" : name);
  target({reinterpret_cast<const char*>(data), size});
  return 0;
}
