#include "collectives/transport/ofi/payload.h"

#include <algorithm>
#include <cstring>

namespace muster::collectives::ofi {
namespace {

constexpr size_t kMinStripeBytes = size_t{128} << 10;
constexpr size_t kCutAlignment = 4096;
// Pieces that wait to be reduced. Each has its sender at work, so a wait for one of them ends.
constexpr size_t kMaxStagedPieces = 8;

size_t CeilDiv(size_t a, size_t b) { return (a + b - 1) / b; }

}  // namespace

Payload::Payload(Fabric& fabric, const Route& route, absl::Status& failure)
    : fabric_(fabric), route_(route), failure_(failure) {
  static_assert(std::tuple_size_v<decltype(pieces_)> < (1 << kPartBits));
  for (Piece& piece : pieces_) piece.operation.failure = &failure;
}

void Payload::Start(size_t bytes, uint64_t tag) {
  const size_t rails = route_.peer.size();
  const size_t stripes = std::clamp<size_t>(bytes / kMinStripeBytes, 1, rails);
  const size_t wanted = CeilDiv(bytes, kPieceBytes * stripes) * stripes;
  const size_t size = CeilDiv(bytes, wanted * kCutAlignment) * kCutAlignment;
  const uint32_t number = static_cast<uint32_t>(tag) >> kPartBits;
  unfinished_ = count_ = CeilDiv(bytes, size);
  for (size_t i = 0; i < count_; ++i) {
    Piece& piece = pieces_[i];
    piece.state = Piece::State::kNew;
    piece.offset = i * size;
    piece.size = std::min(size, bytes - piece.offset);
    // Successive messages start on successive rails, so those too small to stripe spread too.
    piece.rail = static_cast<int>((route_.home + number + i) % rails);
    piece.tag = tag + 1 + i;
  }
}

absl::Status Payload::Borrow(Piece& piece, std::byte* data, uint64_t access) {
  const std::span<std::byte> bytes(data, piece.size);
  Region* region = fabric_.FindRegistered(bytes);
  if (region == nullptr) {
    piece.transient.bytes = bytes;
    piece.transient.access = access;
    region = &piece.transient;
  }
  const absl::StatusOr<Extent> extent = fabric_.Prepare(*region, bytes, piece.rail);
  if (!extent.ok()) return extent.status();
  piece.extent = *extent;
  piece.state = Piece::State::kReady;
  return absl::OkStatus();
}

absl::Status Payload::Stage(Piece& piece, Pool& large) {
  piece.staging = (piece.size <= kCopyBytes ? fabric_.copies() : large).Take();
  const absl::StatusOr<Extent> extent =
      fabric_.Prepare(*piece.staging, piece.staging->bytes.first(piece.size), piece.rail);
  if (!extent.ok()) return extent.status();
  piece.extent = *extent;
  piece.state = Piece::State::kReady;
  return absl::OkStatus();
}

bool Payload::WorthCopying(const Piece& piece, const std::byte* data) {
  return piece.size <= kCopyBytes && fabric_.rail(piece.rail).needs_registration() &&
         fabric_.FindRegistered({data, piece.size}) == nullptr;
}

absl::Status Payload::PrepareSend(Piece& piece, const std::byte* data) {
  if (!WorthCopying(piece, data)) {
    absl::Status status = Borrow(piece, const_cast<std::byte*>(data), FI_SEND);
    // EFA may refuse read-only pages, even for sending.
    if (!absl::IsInvalidArgument(status)) return status;
  }
  absl::Status status = Stage(piece, fabric_.outgoing());
  if (status.ok()) std::memcpy(piece.extent.data, data, piece.size);
  return status;
}

absl::Status Payload::PrepareReceive(Piece& piece, std::byte* place) {
  if (place != nullptr && !WorthCopying(piece, place + piece.offset)) {
    return Borrow(piece, place + piece.offset, FI_RECV);
  }
  if (piece.size > kCopyBytes && fabric_.incoming().leased() >= kMaxStagedPieces) {
    return absl::OkStatus();
  }
  return Stage(piece, fabric_.incoming());
}

void Payload::MarkPosted(Piece& piece) {
  piece.state = Piece::State::kPosted;
  fabric_.NoteActivity();
}

void Payload::Finish(Piece& piece) {
  piece.state = Piece::State::kDone;
  piece.staging.reset();
  piece.transient.registrations[piece.rail].reset();
  --unfinished_;
}

bool Payload::Send(const std::byte* data) {
  for (Piece& piece : pieces()) {
    if (piece.state == Piece::State::kNew) failure_.Update(PrepareSend(piece, data + piece.offset));
    if (!failure_.ok()) return false;
    if (piece.state == Piece::State::kReady &&
        fabric_.rail(piece.rail)
            .Send(piece.operation, piece.extent, route_.peer[piece.rail], piece.tag)) {
      MarkPosted(piece);
    }
    if (piece.state == Piece::State::kPosted && !piece.operation.pending) Finish(piece);
  }
  return unfinished_ == 0;
}

bool Payload::Receive(Sink& sink) {
  for (Piece& piece : pieces()) {
    if (piece.state == Piece::State::kNew) failure_.Update(PrepareReceive(piece, sink.place()));
    if (!failure_.ok()) return false;
    if (piece.state == Piece::State::kReady &&
        fabric_.rail(piece.rail).Receive(piece.operation, piece.extent, piece.tag)) {
      MarkPosted(piece);
    }
    if (piece.state != Piece::State::kPosted || piece.operation.pending) continue;
    if (piece.operation.received != piece.size) {
      failure_ = absl::UnavailableError("a piece of a message arrived with the wrong size");
      return false;
    }
    if (piece.staging != nullptr) sink.Take(piece.offset, {piece.extent.data, piece.size});
    Finish(piece);
  }
  return unfinished_ == 0;
}

bool Payload::borrows() const {
  return std::any_of(pieces_.begin(), pieces_.end(), [](const Piece& piece) {
    return piece.operation.pending && piece.staging == nullptr;
  });
}

void Payload::Release() {
  for (Piece& piece : pieces()) piece.transient.registrations[piece.rail].reset();
}

}  // namespace muster::collectives::ofi
