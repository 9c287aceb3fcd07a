// A payload too large to travel with its header: cut into pieces, which are dealt over the rails.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "collectives/transport/ofi/fabric.h"
#include "collectives/transport/transport.h"

namespace muster::collectives::ofi {

// The rails that both ends of a link have.
struct Route {
  std::vector<fi_addr_t> peer;  // For each of them.
  int home = 0;                 // The one that carries headers.
};

// A message's header has part 0 of its tag, and its pieces those from 1.
inline constexpr int kPartBits = 4;

class Payload {
 public:
  // Errors go to `failure`.
  Payload(Fabric& fabric, const Route& route, absl::Status& failure);

  // Both ends cut a size in the same way. `tag` is that of the header.
  void Start(size_t bytes, uint64_t tag);
  // Posts what it can, and collects what has ended. True once all of it has.
  bool Send(const std::byte* data);
  bool Receive(Sink& sink);

  // Whether the provider may be using memory that is not ours.
  bool borrows() const;
  // Gives up registrations. The rails have stopped, or nothing is borrowed.
  void Release();

 private:
  struct Piece {
    enum class State : uint8_t { kNew, kReady, kPosted, kDone };
    State state = State::kDone;
    size_t offset = 0;
    size_t size = 0;
    int rail = 0;
    uint64_t tag = 0;
    Extent extent;
    Pool::Lease staging;  // Null where the user's buffer is used.
    Region transient;     // The user's, registered for this piece alone.
    Operation operation;
  };

  std::span<Piece> pieces() { return std::span(pieces_).first(count_); }
  absl::Status Borrow(Piece& piece, std::byte* data, uint64_t access);
  absl::Status Stage(Piece& piece, Pool& large);
  bool WorthCopying(const Piece& piece, const std::byte* data);
  absl::Status PrepareSend(Piece& piece, const std::byte* data);
  absl::Status PrepareReceive(Piece& piece, std::byte* place);
  void MarkPosted(Piece& piece);
  void Finish(Piece& piece);

  Fabric& fabric_;
  const Route& route_;
  absl::Status& failure_;
  std::array<Piece, kMaxMessageBytes / kPieceBytes + kMaxRails> pieces_;
  size_t count_ = 0;
  size_t unfinished_ = 0;
};

}  // namespace muster::collectives::ofi
