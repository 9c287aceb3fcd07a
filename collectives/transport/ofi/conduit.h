// Ordered messages to and from one peer, over a fabric that keeps no order. Each message is
// numbered, and the number is part of its tag; a receive is posted for the next number only.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "absl/status/status.h"
#include "collectives/transport/ofi/fabric.h"
#include "collectives/transport/ofi/payload.h"
#include "collectives/transport/ofi/sideband.h"
#include "collectives/transport/transport.h"

namespace muster::collectives::ofi {

// The state behind a Link. It outlives the Link, until the fabric has stopped.
class Conduit {
 public:
  // `mailbox` is unique in the fabric; `spread`, the same at both ends, picks the home rail.
  Conduit(Fabric& fabric, Fd socket, uint32_t mailbox, int spread);
  Conduit(const Conduit&) = delete;
  Conduit& operator=(const Conduit&) = delete;

  // As in Link.
  Progress Send(const Header& header, const std::byte* payload);
  Progress Receive(const Header& expected, Sink& sink);
  Progress Flush();
  void Abandon();

  // Starts to part from the peer, which Tend completes.
  void Close();
  // Reads the sideband, and does this end's share of a parting.
  void Tend();
  // Whether one end has begun to part and the other has yet to answer.
  bool parting() const;

  // Unavailable where the peer or the path is at fault.
  const absl::Status& failure() const { return failure_; }
  const std::optional<Header>& mismatch() const { return mismatch_; }
  const Sideband& sideband() const { return sideband_; }

 private:
  // A header, and its payload if that is small.
  struct Envelope {
    Pool::Lease buffer;
    Extent extent;
    Operation operation;
  };

  bool Connect();
  bool Fill(Envelope& envelope, size_t size);
  bool PostHeader(const Header& header, const std::byte* payload);
  bool TakeHeader(const Header& expected, Sink& sink);
  bool TrySend(const Header& header, const std::byte* payload);
  bool TryReceive(const Header& expected, Sink& sink);
  template <typename Try>
  Progress Drive(Direction direction, Try attempt);
  void FailIfPeerLeft(Direction direction);
  bool ReclaimEnvelopes();

  Fabric& fabric_;
  uint32_t mailbox_;
  int spread_;
  Sideband sideband_;
  Route route_;
  absl::Status failure_;
  std::optional<Header> mismatch_;
  bool closed_ = false;
  bool abandoned_ = false;

  uint64_t sent_ = 0;
  uint64_t reclaimed_ = 0;  // The envelopes of so many sends are back in the pool.
  bool sending_payload_ = false;
  std::array<Envelope, 16> outbox_;
  Payload outgoing_;

  uint64_t received_ = 0;
  bool header_posted_ = false;
  bool receiving_payload_ = false;
  Envelope inbox_;
  Payload incoming_;
};

}  // namespace muster::collectives::ofi
