// Finds the registered buffer in which a payload lies.
#pragma once

#include <cstddef>
#include <iterator>
#include <map>
#include <memory>
#include <span>

namespace muster::collectives {

// The one of `buffers` that holds all of `bytes`, or null. Each buffer has a span named `bytes`,
// and its key is the start of that span.
template <typename Buffer>
const Buffer* FindContaining(const std::map<const std::byte*, Buffer>& buffers,
                             std::span<const std::byte> bytes) {
  const auto after = buffers.upper_bound(bytes.data());
  if (after == buffers.begin()) return nullptr;
  const Buffer& buffer = std::prev(after)->second;
  return std::to_address(bytes.end()) <= std::to_address(buffer.bytes.end()) ? &buffer : nullptr;
}

}  // namespace muster::collectives
