// The bytes that the two ends of a fabric link exchange. Ranks of different releases may share a
// link, so these formats only grow.
//
// A message travels as an envelope, which is one tagged send, and up to kMostPieces pieces:
//
//   payload                         envelope                  pieces
//   up to kEagerBytes               Header, payload           none
//   larger                          Header                    sent, each with a tag of its own
//   over kMostSentBytes, with RDMA  Header, a Location each   read by the receiver
//   larger, with kReadsAll          the same                  the same
//
// The receiver answers pieces that it has read with an Acknowledgement, in an envelope of its own.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace muster::collectives::ofi {

// An envelope with this much payload still fits in one EFA packet.
inline constexpr size_t kEagerBytes = 8192;
inline constexpr size_t kEnvelopeBytes = kEagerBytes + 64;
// EFA sends up to this size without asking the receiver first, which saves a read's round trip.
inline constexpr size_t kMostSentBytes = size_t{64} << 10;
inline constexpr size_t kLargestPiece = size_t{1} << 20;
inline constexpr size_t kMostPieces = 8;

// Providers buffer without limit what arrives before its receive, so a sender stays within this
// many messages of the count that its receiver last wrote to the sideband.
inline constexpr uint64_t kWindow = 128;

// A tag holds the receiver's mailbox, the low bits of the message's number, and a part: 0 for the
// envelope, and from 1 for the pieces. The numbers restore the order that the fabric does not keep.
struct Tag {
  static constexpr int kPartBits = 4;
  static constexpr uint64_t kPartMask = (1 << kPartBits) - 1;

  static uint64_t Of(uint32_t mailbox, uint64_t number, size_t part) {
    return uint64_t{mailbox} << 32 | static_cast<uint32_t>(number << kPartBits) | part;
  }
  static uint32_t Mailbox(uint64_t tag) { return tag >> 32; }
  // The whole number of the tag's message, given that the number is `least` or soon after.
  static uint64_t Number(uint64_t tag, uint64_t least) {
    return least + (static_cast<uint32_t>(tag - (least << kPartBits)) >> kPartBits);
  }
};
static_assert(kMostPieces <= Tag::kPartMask);

// Where a piece lies in its sender's registered memory.
struct Location {
  uint64_t address = 0;
  uint64_t key = 0;
};

// Shorter than a Header, which is how a receiver tells the two apart.
struct Acknowledgement {
  uint64_t arrived = 0;  // So many of the link's messages have arrived whole.
};

struct Piece {
  size_t offset = 0;
  size_t size = 0;
  size_t path = 0;
};

// Cuts a payload over kEagerBytes for a link of `paths` paths, as both ends must. The first piece
// takes the path `turn`, modulo `paths`, and each further piece takes the next.
inline std::vector<Piece> Cut(size_t bytes, size_t paths, uint64_t turn) {
  constexpr size_t kSmallestStripe = size_t{128} << 10;
  constexpr size_t kAlignment = 4096;
  const auto divide_up = [](size_t a, size_t b) { return (a + b - 1) / b; };
  const size_t stripes =
      std::clamp<size_t>(bytes / kSmallestStripe, 1, std::min(paths, kMostPieces));
  const size_t wanted = divide_up(bytes, kLargestPiece * stripes) * stripes;
  const size_t size = divide_up(bytes, wanted * kAlignment) * kAlignment;
  std::vector<Piece> pieces;
  pieces.reserve(wanted);
  for (size_t offset = 0; offset < bytes; offset += size) {
    pieces.push_back({offset, std::min(size, bytes - offset), turn++ % paths});
  }
  return pieces;
}

// One rail, as an end describes it on the sideband.
struct RailRecord {
  enum Ability : uint8_t {
    kRdma = 1,  // The NIC reads by RDMA.
    // The provider never turns a read into packets, as it did before libfabric 1.19 until it had
    // heard from the peer. Only then does closing a registration stop all access to its memory.
    kOnlyRdma = 2,
    // The end can read in software, and is to get every piece that way. Locations are then offsets.
    kReadsAll = 4,
  };

  uint32_t address_size = 0;
  // Release 0.1 leaves 0 all that follows the address. Later ones put the NIC's name there, or as
  // much of it as fits.
  std::array<char, 60> address_and_name{};
  uint8_t all_rails = 0;  // How many rails the end has.
  uint8_t abilities = 0;
  uint16_t unused = 0;
};

// The first thing that each end writes to the sideband. An end with further rails writes their
// records next, once the peer's greeting has shown that the peer knows of `all_rails`.
struct Greeting {
  static constexpr uint32_t kMagic = 0x3149464f;  // "OFI1"
  static constexpr size_t kRails = 4;

  uint32_t magic = kMagic;
  uint32_t mailbox = 0;   // Goes into the tag of everything that is sent to this end.
  uint32_t protocol = 0;  // The provider's, as in fi_ep_attr.
  uint32_t rails = 0;     // How many of `records` are filled in.
  std::array<RailRecord, kRails> records;
};
static_assert(sizeof(Greeting) == 288);

// Everything else on the sideband. The counts are of the link's messages, as the writer sees them.
struct Tally {
  enum State : uint64_t {
    kOpen = 0,
    kGoodbye = 1,  // In the last tally of an end that closes in good order.
    kAsleep = 2,   // The writer waits for its next message, and asks for a tally along with it.
  };

  uint64_t sent = 0;
  uint64_t received = 0;
  State state = kOpen;
};

}  // namespace muster::collectives::ofi
