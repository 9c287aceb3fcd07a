// How a collective is run. Every rank must arrive at the same choice.
#pragma once

#include <cstdint>

namespace muster::collectives {

// The values of both are on the wire.
enum class Algorithm : uint8_t { kRing, kRdh, kMesh, kHier };
enum class Protocol : uint8_t {
  kEager,      // The fewest rounds, and the largest segments that scratch memory allows.
  kPipelined,  // The fewest bytes, in overlapping segments.
};

struct Choice {
  Algorithm algorithm = Algorithm::kRing;
  Protocol protocol = Protocol::kPipelined;
  int channels = 1;  // Rings over which the segments are dealt: 1 to Engine::channels().

  friend bool operator==(const Choice&, const Choice&) = default;
};

}  // namespace muster::collectives
