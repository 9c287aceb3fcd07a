// The TCP socket beside a fabric link. The socket carries addresses, credit and goodbyes, wakes a
// sleeping peer, and ends when the peer dies, of which the fabric says nothing.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "collectives/transport/fd.h"
#include "collectives/transport/ofi/wire.h"

namespace muster::collectives::ofi {

// What an end tells its peer about itself.
struct Introduction {
  // Whether the end is of release 0.1, which has at most four rails, never reads by RDMA, and does
  // not expect to be woken.
  bool first_release() const { return rails.front().all_rails == 0; }

  uint32_t mailbox = 0;
  uint32_t protocol = 0;
  std::vector<RailRecord> rails;  // Empty if the peer's greeting made no sense.
};

class Sideband {
 public:
  Sideband(Fd socket, const Introduction& own);

  void Write(const Tally& tally) { Write(std::as_bytes(std::span(&tally, 1))); }
  // Takes in what has arrived, without blocking. True if anything has, or the stream has just
  // ended.
  bool Read();
  // Makes the peer see the end of the stream.
  void EndWriting();

  int fd() const { return socket_.get(); }
  // Null until the whole of the peer's introduction has been read.
  const Introduction* peer() const { return introduced_ ? &peer_ : nullptr; }
  // The peer's latest tally.
  const Tally& tally() const { return tally_; }
  // Whether the peer's stream has been seen to end.
  bool ended() const { return ended_; }
  // Whether the peer or its host ended the stream. After a timeout the peer may still be at work.
  bool ended_by_peer() const { return ended_by_peer_; }
  bool writing() const { return writing_; }

 private:
  void Write(std::span<const std::byte> bytes);
  void Parse();
  void OnGreeting(const Greeting& greeting);

  Fd socket_;
  bool writing_ = true;
  std::vector<RailRecord> further_rails_;  // This end's rails that a Greeting has no room for.
  std::string unparsed_;
  std::optional<size_t> peer_rails_;  // How many records are due in all; set by the greeting.
  Introduction peer_;
  bool introduced_ = false;
  Tally tally_;
  bool ended_ = false;
  bool ended_by_peer_ = false;
};

}  // namespace muster::collectives::ofi
