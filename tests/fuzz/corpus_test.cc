#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <sstream>

#include "tests/fuzz/targets.h"

namespace muster::fuzz {
namespace {

TEST(Corpus, BreaksNoInvariant) {
  for (const auto& [name, target] : Targets()) {
    size_t inputs = 0;
    for (const auto& file : std::filesystem::directory_iterator("tests/fuzz/corpus/" + name)) {
      std::ostringstream bytes;
      bytes << std::ifstream(file.path(), std::ios::binary).rdbuf();
      target(bytes.str());
      ++inputs;
    }
    EXPECT_GT(inputs, 0U) << name;
  }
}

}  // namespace
}  // namespace muster::fuzz
