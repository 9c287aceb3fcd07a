#include <gtest/gtest.h>

#include <cfenv>
#include <cmath>
#include <cstring>
#include <iostream>
#include <vector>

#include "collectives/kernels/reducer.h"
#include "tests/unit/collectives/reference.h"

namespace muster::collectives {
namespace {

Bytes CombineOn(Isa isa, const Signature& signature, const std::vector<Bytes>& inputs,
                bool streamed = false) {
  Bytes result(inputs[0].size());
  Reducer(signature, 2, isa)
      .Combine({result.data(), Buffer::kOutput, streamed}, {inputs[0].data(), Buffer::kInput},
               {inputs[1].data(), Buffer::kInput}, signature.count);
  FinishStreaming();
  return result;
}

std::vector<Isa> Isas() {
  std::vector<Isa> isas = {Isa::kBaseline, Isa::kAvx2, Isa::kAvx512, Isa::kSve};
  std::erase_if(isas, [](Isa isa) { return !ProcessorHas(isa); });
  return isas;
}

TEST(ReducerTest, EveryInstructionSetGivesTheSameBitsForAnyInput) {
  for (const auto& [type, op] : EveryReduction()) {
    const Signature signature{Kind::kAllReduce, type, op, 0, 5003};
    const std::vector<Bytes> exact = MakeInputs(signature, 2);
    const std::vector<Bytes> noise =
        MakeInputs({Kind::kAllGather, signature.type, Op::kSum, 0, signature.count}, 2);
    for (const Isa isa : Isas()) {
      SCOPED_TRACE(Describe(signature));
      EXPECT_TRUE(CombineOn(isa, signature, exact) == Reference(signature, exact)[0]);
      EXPECT_TRUE(CombineOn(isa, signature, noise, /*streamed=*/true) ==
                  CombineOn(Isa::kBaseline, signature, noise));
    }
  }
}

TEST(ReducerTest, TheThreadsRoundingChangesNoBit) {
  for (const auto& [type, op] : EveryReduction()) {
    const Signature signature{Kind::kAllReduce, type, op, 0, 5003};
    const std::vector<Bytes> noise =
        MakeInputs({Kind::kAllGather, signature.type, Op::kSum, 0, signature.count}, 2);
    for (const Isa isa : Isas()) {
      const Bytes usual = CombineOn(isa, signature, noise);
      std::fesetround(FE_DOWNWARD);
      EXPECT_TRUE(CombineOn(isa, signature, noise) == usual) << Describe(signature);
      EXPECT_EQ(std::fegetround(), FE_DOWNWARD);
      std::fesetround(FE_TONEAREST);
    }
  }
}

TEST(ReducerTest, EveryHalfValueRoundsToTheNearestEven) {
  for (const DataType type : {DataType::kFloat16, DataType::kBfloat16}) {
    const Signature signature{Kind::kAllReduce, type, Op::kProd, 0, 1 << 16};
    std::vector<Bytes> inputs(2, Bytes(2 * signature.count));
    for (uint32_t bits = 0; bits < signature.count; ++bits) {
      std::memcpy(&inputs[0][size_t{2} * bits], &bits, 2);
      StoreElement(type, bits % 3 == 0 ? 1.5 : 0.625, inputs[1], bits);
    }
    const Bytes expected = Reference(signature, inputs)[0];
    for (const Isa isa : Isas()) EXPECT_TRUE(CombineOn(isa, signature, inputs) == expected);
  }
}

TEST(ReducerTest, MaxAndMinKeepNaNFromEitherSide) {
  for (const Op op : {Op::kMax, Op::kMin}) {
    const Signature signature{Kind::kAllReduce, DataType::kFloat32, op, 0, 2};
    std::vector<Bytes> inputs(2, Bytes(8));
    StoreElement(signature.type, NAN, inputs[0], 0);
    StoreElement(signature.type, NAN, inputs[1], 1);
    const Bytes result = CombineOn(BestIsa(), signature, inputs);
    EXPECT_TRUE(std::isnan(LoadElement(signature.type, result, 0)));
    EXPECT_TRUE(std::isnan(LoadElement(signature.type, result, 1)));
  }
}

TEST(KernelsTest, CopiesWholeAtEveryAlignment) {
  Bytes from(2400);
  for (size_t i = 0; i < from.size(); ++i) from[i] = static_cast<std::byte>((i % 251) + 1);
  for (const Isa isa : Isas()) {
    const Kernels kernels = SelectKernels(isa, DataType::kInt8, Op::kSum);
    for (size_t offset = 0; offset < 300; ++offset) {
      const size_t bytes = 2040 + offset;
      Bytes to(3000);
      Bytes expected = to;
      std::memcpy(&expected[offset], &from[3], bytes);
      kernels.Copy(&to[offset], &from[3], bytes);
      ASSERT_TRUE(to == expected) << offset;
    }
  }
}

// Every build, for every architecture, must arrive at this very number.
TEST(ReducerTest, ArbitraryBitsGiveTheSameBitsOnEveryArchitecture) {
  for (const Isa isa : Isas()) {
    uint64_t state = 1;
    const auto next = [&](uint64_t input) {
      state = (state ^ input) * 6364136223846793005U + 1442695040888963407U;
      return state ^= state >> 31U;
    };
    for (const auto& [type, op] : EveryReduction()) {
      const Signature signature{Kind::kAllReduce, type, op, 0, 5003};
      std::vector<Bytes> inputs(2, Bytes(signature.count * SizeOf(type)));
      for (Bytes& input : inputs) {
        for (std::byte& each : input) each = static_cast<std::byte>(next(0));
      }
      for (const std::byte each : CombineOn(isa, signature, inputs))
        next(static_cast<uint64_t>(each));
    }
    std::cout << "checked instruction set " << static_cast<int>(isa) << "\n";
    EXPECT_EQ(state, 2545156049813218216U);
  }
}

}  // namespace
}  // namespace muster::collectives
