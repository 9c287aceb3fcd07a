// The buffers that one communicator's user has registered, so that peers read them without a copy.
#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "collectives/transport/ofi/rail.h"

namespace muster::collectives::ofi {

// No operation of this process ever refers to a user's buffer: peers read it through its keys. So
// closing the registrations ends all access at once, which fi_close of an endpoint would not.
class UserBuffers {
 public:
  struct Buffer {
    Location LocationOf(const std::byte* data, size_t rail_index) const;

    std::span<const std::byte> bytes;
    std::vector<Handle<fid_mr>> registrations;  // By rail.
  };

  // Registers the bytes with every rail. Where peers could not read them safely, or the NIC refuses
  // their pages (read-only ones, on some hosts), it does nothing, and calls copy the bytes as
  // usual.
  absl::Status Register(const Rails& rails, std::span<const std::byte> bytes);
  void Deregister(const std::byte* start) { buffers_.erase(start); }
  void DeregisterAll() { buffers_.clear(); }

  // The buffer that holds all of the bytes, or null.
  const Buffer* Find(std::span<const std::byte> bytes) const;

 private:
  std::map<const std::byte*, Buffer> buffers_;
};

}  // namespace muster::collectives::ofi
