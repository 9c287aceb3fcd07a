// The loops over elements, for each instruction set. All sets give the same bits.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "collectives/call.h"

namespace muster::collectives {

inline constexpr size_t kCacheLine = 64;

// Every processor of the architecture has kBaseline, which on Arm is NEON.
enum class Isa : uint8_t { kBaseline, kAvx2, kAvx512, kSve };

bool ProcessorHas(Isa isa);
Isa BestIsa();

struct Kernels {
  using Combine = void (*)(void* dst, const void* a, const void* b, size_t count);
  using Convert = void (*)(void* dst, const void* src, size_t count, double factor);
  using Move = void (*)(std::byte* dst, const std::byte* src, size_t bytes);

  // As memcpy. For a long run glibc uses a string instruction, which on some of AMD's processors is
  // several times slower unless the two buffers are aligned alike, as malloc's are not.
  void Copy(std::byte* dst, const std::byte* src, size_t bytes) const {
    constexpr size_t kLongRun = 2048;
    if (bytes < kLongRun) {
      std::memcpy(dst, src, bytes);
    } else {
      copy_long(dst, src, bytes);
    }
  }

  Combine combine = nullptr;
  Convert load = nullptr;    // From input to accumulator; null where that changes nothing.
  Convert finish = nullptr;  // From accumulator to result; likewise.
  Move copy_long = nullptr;
  Move stream = nullptr;  // Copies past the caches; FinishStreaming must follow.
};

// The processor must have `isa`.
Kernels SelectKernels(Isa isa, DataType type, Op op);

// Orders this thread's streamed writes before its later ones.
void FinishStreaming();

}  // namespace muster::collectives
