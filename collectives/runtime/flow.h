// The messages that carry one buffer over one link, as either end sees them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

#include "collectives/call.h"
#include "collectives/links/link_table.h"
#include "collectives/options.h"
#include "collectives/transport/transport.h"

namespace muster::collectives {

inline size_t BytesOf(const Call& call) {
  return call.signature.count * SizeOf(call.signature.type);
}

inline Header HeaderOf(uint64_t communicator, const Signature& signature) {
  return {.communicator = communicator,
          .count = signature.count,
          .root = signature.root,
          .kind = signature.kind,
          .type = signature.type,
          .op = signature.op,
          .wire_type = signature.type};
}

// Both ends build a transfer's header as that of a send to the receiving rank, so that the two
// compare equal.
inline Header TransferHeader(const EngineOptions& options, Signature signature) {
  if (signature.kind == Kind::kRecv) signature.root = options.self;
  signature.kind = Kind::kSend;
  return HeaderOf(options.communicator, signature);
}

// The size of the messages into which a buffer for `peer` is cut.
inline size_t MessageBytes(const EngineOptions& options, const LinkTable& links, Rank peer) {
  // A fabric link copies each message before it sends it, and again after it has arrived. With
  // messages of this size those copies overlap with the wire.
  constexpr size_t kFabricMessage = size_t{256} << 10;
  const bool on_fabric =
      options.fabric.has_value() && links.TransportTo(peer) == TransportKind::kOfi;
  return on_fabric ? kFabricMessage : kMaxMessageBytes;
}

// The progress of several pieces of work that go on side by side, none of which ends the whole.
class Movement {
 public:
  // False if the piece has failed.
  bool Add(Progress progress) {
    moved_ = moved_ || progress != Progress::kBlocked;
    return progress != Progress::kFailed;
  }
  Progress progress() const { return moved_ ? Progress::kMoved : Progress::kBlocked; }

 private:
  bool moved_ = false;
};

// A buffer of no elements still has a message, so that its header is checked too. Each call tries
// one message, and gives kDone for the last.
class Flow {
 public:
  // The buffer has `header.count` elements of `header.type`.
  Flow(LinkSlot& slot, const Header& header, size_t message_bytes)
      : slot_(&slot), header_(header), message_bytes_(message_bytes) {}

  // The bytes in the messages that have passed whole.
  size_t done() const { return done_; }

  Progress Send(LinkTable& links, const void* buffer, Loan loan) {
    return Count(links.Send(*slot_, Next(), static_cast<const std::byte*>(buffer) + done_, loan));
  }
  // The sink takes the one message that starts at done().
  Progress Receive(LinkTable& links, Sink& sink) {
    return Count(links.Receive(*slot_, Next(), sink));
  }
  Progress Receive(LinkTable& links, void* buffer) {
    CopySink sink(static_cast<std::byte*>(buffer) + done_);
    return Receive(links, sink);
  }

 private:
  class CopySink final : public Sink {  // NOLINT(*-virtual-class-destructor): it is final.
   public:
    explicit CopySink(std::byte* place) : place_(place) {}
    void Take(size_t offset, std::span<const std::byte> piece) override {
      // Not std::ranges::copy, which in GCC 12 copies from constant bytes one at a time.
      std::copy_n(piece.data(), piece.size(), place_ + offset);
    }
    std::byte* place() const override { return place_; }

   private:
    std::byte* place_;
  };

  size_t bytes() const { return header_.count * SizeOf(header_.type); }
  const Header& Next() {
    header_.bytes = std::min(bytes() - done_, message_bytes_);
    return header_;
  }
  Progress Count(Progress progress) {
    if (progress != Progress::kDone) return progress;
    done_ += header_.bytes;
    return done_ == bytes() ? Progress::kDone : Progress::kMoved;
  }

  LinkSlot* slot_;
  Header header_;
  size_t message_bytes_;
  size_t done_ = 0;
};

}  // namespace muster::collectives
