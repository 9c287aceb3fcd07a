// The arithmetic of one call. Results do not depend on the instruction set, on the thread's
// floating-point mode, nor on how the data is cut into pieces.
//
// Half types accumulate in float32, and are rounded once. A floating average scales its inputs down
// by a power of two, so that their sum cannot overflow. Integers wrap, and their average rounds
// toward zero. Any NaN operand, of max and min too, gives the one quiet NaN.
#pragma once

#include <cstddef>
#include <cstdint>

#include "collectives/algorithms/buffer.h"
#include "collectives/kernels/kernels.h"

namespace muster::collectives {

struct Source {
  const std::byte* data;
  Buffer form;
};

struct Target {
  std::byte* data;
  Buffer form;
  bool streamed = false;  // Written past the caches; FinishStreaming must follow.
};

// dst = src * factor, for a floating type, rounded to that type. `dst` may be `src`.
void Premultiply(DataType type, std::byte* dst, const std::byte* src, size_t count, double factor);

// A target may be one of the sources, but may not overlap one otherwise.
class Reducer {
 public:
  // For a kind that reduces nothing, all forms are the same. kPremulSum only adds: see Premultiply.
  Reducer(const Signature& signature, int ranks, Isa isa = BestIsa());

  DataType TypeOf(Buffer form) const { return form == Buffer::kScratch ? accumulator_ : type_; }
  // An element takes 1 << Shift bytes.
  int Shift(Buffer form) const { return form == Buffer::kScratch ? accumulator_shift_ : shift_; }
  bool Converts(Buffer from, Buffer to) const {
    return (from == Buffer::kInput && to == Buffer::kScratch && kernels_.load != nullptr) ||
           (from == Buffer::kScratch && to == Buffer::kOutput && kernels_.finish != nullptr);
  }

  void Copy(Target dst, Source src, size_t count) const;
  // dst = a op b.
  void Combine(Target dst, Source a, Source b, size_t count) const;

 private:
  void CombineInBlocks(Target dst, Source a, Source b, size_t count) const;

  Kernels kernels_;
  DataType type_;
  DataType accumulator_;
  int shift_;
  int accumulator_shift_;
  double scale_ = 1;    // Of each input.
  double divisor_ = 1;  // Of the sum.
};

}  // namespace muster::collectives
