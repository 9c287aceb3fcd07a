// The inputs of a checked run, and the results that they must give.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "absl/strings/string_view.h"
#include "muster/muster.h"

namespace muster::cli {

struct ElementType {
  absl::string_view name;  // As in nccl-tests.
  muster_dtype dtype;
  size_t bytes;
  bool is_signed = true;
  int mantissa_bits = 0;  // 0 for an integer.
};

inline constexpr ElementType kElementTypes[] = {
    {"int8", MUSTER_INT8, 1},
    {"uint8", MUSTER_UINT8, 1, false},
    {"int32", MUSTER_INT32, 4},
    {"uint32", MUSTER_UINT32, 4, false},
    {"int64", MUSTER_INT64, 8},
    {"uint64", MUSTER_UINT64, 8, false},
    {"half", MUSTER_FLOAT16, 2, true, 10},
    {"float", MUSTER_FLOAT32, 4, true, 23},
    {"double", MUSTER_FLOAT64, 8, true, 52},
    {"bfloat16", MUSTER_BFLOAT16, 2, true, 7},
};

// Each rank has an endless pseudo-random input. Floating inputs are chosen so that fp32 holds every
// partial result exactly, in any order; so results are checked exactly, but for the 2 ulps that a
// floating average may be off. This shares no arithmetic with the library that it checks.
class Pattern {
 public:
  // In place of a rank: the reduction of all ranks' inputs.
  static constexpr int kReduced = -1;

  // Without an operator, data is only moved, and any bits will do.
  Pattern(const ElementType& type, std::optional<muster_op> op, int ranks)
      : type_(type), op_(op), ranks_(ranks) {}

  // Both cover `count` elements of the source, from its element `first`.
  void Fill(std::byte* out, int source, size_t first, size_t count) const;
  size_t CountWrong(const std::byte* got, int source, size_t first, size_t count) const;

 private:
  uint64_t Element(int source, size_t index) const;
  uint64_t IntegerInput(int rank, size_t index) const;
  uint64_t IntegerResult(size_t index) const;
  double FloatInput(int rank, size_t index) const;
  double FloatResult(size_t index) const;
  bool Close(uint64_t got, uint64_t expected) const;

  ElementType type_;
  std::optional<muster_op> op_;
  int ranks_;
};

}  // namespace muster::cli
