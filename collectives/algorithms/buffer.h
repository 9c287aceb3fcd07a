#pragma once

#include <cstdint>

namespace muster::collectives {

// The three memories of a call. In a reduction a Buffer also tells the form of the data: inputs as
// given, partial results in the accumulator's type, or finished results.
enum class Buffer : uint8_t { kInput, kScratch, kOutput };

}  // namespace muster::collectives
