// One connection to a root and the ranks that share it, as a state machine that owns no socket.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "proto/wire/clock.h"
#include "proto/wire/framing.h"

namespace muster::relay {

// Each rank has a stream, by whose number the root and the shell know it.
class Trunk {
 public:
  struct Effects {
    struct Send {
      uint32_t stream;
      proto::Payload payload;
    };
    struct SharedTable {
      std::string bytes;
      std::vector<uint32_t> streams;
    };
    std::vector<Send> to_root;
    std::vector<Send> to_ranks;
    std::optional<SharedTable> table;  // To pass to those ranks as one sealed file.
    // Close every connection, after the sends. Ranks that remain then dial again.
    bool end = false;
  };

  // Adds a rank on a stream that is new, and not 0. The first rank is asked to dial the root.
  Effects Add(uint32_t stream, Instant now);
  // The next RelayOffer of that rank brings the outcome of its dial, so pass it to Open.
  bool AwaitsSocketFrom(uint32_t stream) const { return !open_ && stream == dialer_; }
  // `connected` is whether the shell now has the connection to the root.
  Effects Open(const v1::RelayOffer& offer, bool connected);
  Effects FromRank(uint32_t stream, v1::Frame& frame, Instant now);
  Effects FromRoot(uint32_t stream, const v1::Frame& frame);
  Effects Remove(uint32_t stream);
  // Due every timeouts::kHeartbeatPeriod, once the trunk is open. It is also due when the relay
  // runs again after a suspension: the ranks then get their echoes, and trust that the root hears
  // of them.
  Effects Beat(Instant now);

  // Once the join is over, a rank that asks for the same root may belong to the next launch.
  bool joinable() const { return joinable_; }

 private:
  struct Rank {
    Instant heard;
    bool introduced = false;  // Its hello has gone to the root.
    bool welcomed = false;    // The root has taken it, so broadcasts are for it too.
  };

  Effects Collect(const v1::TableChunk& chunk);

  std::map<uint32_t, Rank> ranks_;  // By stream.
  uint32_t dialer_ = 0;
  bool open_ = false;
  bool joinable_ = true;
  v1::RelayOffer offer_;  // WAIT until the trunk is open.
  std::string table_;
};

}  // namespace muster::relay
