// The TCP socket beside a fabric link. It carries addresses, credit and goodbyes, and it ends when
// the peer dies, of which the fabric says nothing.
#pragma once

#include <rdma/fabric.h>

#include <array>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "collectives/transport/fd.h"
#include "collectives/transport/ofi/locality.h"

namespace muster::collectives::ofi {

// The first thing that each end writes, as these bytes.
struct Greeting {
  struct Address {
    uint32_t size = 0;
    std::array<char, FI_NAME_MAX> bytes{};
  };
  static constexpr uint32_t kMagic = 0x3149464f;  // "OFI1"

  uint32_t magic = kMagic;
  uint32_t mailbox = 0;   // Goes into the tag of everything that is sent to this end.
  uint32_t protocol = 0;  // The provider's, as in fi_ep_attr.
  uint32_t rails = 0;
  std::array<Address, kMaxRails> addresses;
};

// Everything after the greeting. Counts are of the link's messages, as its writer sees them.
struct Tally {
  uint64_t sent = 0;
  uint64_t received = 0;
  uint64_t goodbye = 0;  // 1 in the last.
};

class Sideband {
 public:
  using Clock = std::chrono::steady_clock;

  Sideband(Fd socket, const Greeting& greeting);

  void Write(const Tally& tally) { Write(&tally, sizeof(tally)); }
  // Takes in what has arrived. Does not block.
  void Read();
  // The peer sees the end of the stream.
  void EndWriting();

  int fd() const { return socket_.get(); }
  const std::optional<Greeting>& greeting() const { return greeting_; }
  const Tally& tally() const { return tally_; }
  // When the end of the peer's stream was read.
  const std::optional<Clock::time_point>& ended() const { return ended_; }
  bool writing() const { return writing_; }

 private:
  void Write(const void* data, size_t size);

  Fd socket_;
  bool writing_ = true;
  std::string unparsed_;
  std::optional<Greeting> greeting_;
  Tally tally_;
  std::optional<Clock::time_point> ended_;
};

}  // namespace muster::collectives::ofi
