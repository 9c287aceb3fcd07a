// The loops over elements, for each instruction set. All sets give the same bits.
#pragma once

#include <cstddef>
#include <cstdint>

#include "collectives/call.h"

namespace muster::collectives {

// Every processor of the architecture has kBaseline, which on Arm is NEON.
enum class Isa : uint8_t { kBaseline, kAvx2, kAvx512, kSve };

bool ProcessorHas(Isa isa);
Isa BestIsa();

struct Kernels {
  using Combine = void (*)(void* dst, const void* a, const void* b, size_t count);
  using Convert = void (*)(void* dst, const void* src, size_t count, double factor);

  Combine combine = nullptr;
  Convert load = nullptr;    // From input to accumulator; null where that changes nothing.
  Convert finish = nullptr;  // From accumulator to result; likewise.
  void (*stream)(std::byte* dst, const std::byte* src, size_t bytes) = nullptr;
};

// The processor must have `isa`.
Kernels SelectKernels(Isa isa, DataType type, Op op);

// Orders this thread's streamed writes before its later ones.
void FinishStreaming();

}  // namespace muster::collectives
