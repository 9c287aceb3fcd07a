#include "client/cli/bench/pattern.h"

#include <span>
#include <vector>

#include "gtest/gtest.h"

namespace muster::cli {
namespace {

constexpr size_t kCount = 20'000;

TEST(Pattern, CountsEachWrongElement) {
  for (const ElementType& type : kElementTypes) {
    for (const muster_op op : {MUSTER_SUM, MUSTER_PROD, MUSTER_MAX, MUSTER_MIN, MUSTER_AVG}) {
      SCOPED_TRACE(testing::Message() << type.name << " " << op);
      const Pattern pattern(type, op, 3);
      std::vector<std::byte> result(kCount * type.bytes);
      pattern.Fill(result.data(), Pattern::kReduced, 5, kCount);
      EXPECT_EQ(pattern.CountWrong(result.data(), Pattern::kReduced, 5, kCount), 0);
      // In the wrong place, or without the last rank's share.
      EXPECT_GT(pattern.CountWrong(result.data(), Pattern::kReduced, 4101, kCount), kCount / 2);
      EXPECT_GT(Pattern(type, op, 2).CountWrong(result.data(), Pattern::kReduced, 5, kCount),
                kCount / 4);

      result.front() ^= std::byte{4};
      result.back() ^= std::byte{4};
      EXPECT_EQ(pattern.CountWrong(result.data(), Pattern::kReduced, 5, kCount), 2);
    }
  }
}

TEST(Pattern, ExpectsWhatTheProcessorComputes) {
  constexpr int kRanks = 7;
  const Pattern pattern(kElementTypes[7], MUSTER_PROD, kRanks);
  std::vector<float> product(kCount, 1);
  std::vector<float> input(kCount);
  for (int rank = 0; rank < kRanks; ++rank) {
    pattern.Fill(std::as_writable_bytes(std::span(input)).data(), rank, 0, kCount);
    for (size_t i = 0; i < kCount; ++i) product[i] *= input[i];
  }
  const std::byte* bytes = std::as_bytes(std::span(product)).data();
  EXPECT_EQ(pattern.CountWrong(bytes, Pattern::kReduced, 0, kCount), 0);
}

}  // namespace
}  // namespace muster::cli
