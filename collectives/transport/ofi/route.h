// The paths of one link, and what its two ends are able to do together.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "collectives/transport/ofi/rail.h"
#include "collectives/transport/ofi/sideband.h"
#include "collectives/transport/ofi/wire.h"

namespace muster::collectives::ofi {

// One of this end's rails, paired with one of the peer's.
struct Path {
  Rail* rail;
  size_t rail_index;
  fi_addr_t peer;
  std::string peer_nic;  // Empty where the peer gave no name.
};

struct Route {
  // The path that carries envelopes.
  const Path& home() const { return paths[home_index]; }
  // Cuts the payload of the message with this number. `pieces_before` counts the pieces of the
  // earlier messages in the same direction, and is increased by this message's.
  std::vector<Piece> Cut(size_t bytes, uint64_t number, uint64_t& pieces_before) const;
  // Whether the receiver reads the pieces of such a payload, which the sender otherwise sends.
  bool Reads(size_t bytes) const {
    return reads_all ? bytes > kEagerBytes : rdma && bytes > kMostSentBytes;
  }

  std::vector<Path> paths;  // In the same order at both ends.
  size_t home_index = 0;
  uint32_t peer_mailbox = 0;
  bool rdma = false;
  bool reads_all = false;
  bool peer_may_read_user_buffers = false;
  bool peer_is_first_release = false;
};

Introduction Introduce(const Rails& rails, uint32_t mailbox);

// `spread` is the same at both ends, and gives different links different home paths.
absl::StatusOr<Route> FindRoute(const Rails& rails, const Introduction& peer, size_t spread);

}  // namespace muster::collectives::ofi
