// What the executor needs of shared memory, TCP or a fabric. One thread at a time calls a transport
// and its links, and only Link::Nap blocks.
#pragma once

#include <poll.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <type_traits>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "collectives/call.h"
#include "collectives/flight.h"
#include "collectives/options.h"
#include "collectives/transport/fd.h"

namespace muster::collectives {

inline constexpr size_t kMaxMessageBytes = size_t{4} << 20;

// Goes before every payload, as these bytes. The receiver knows what it must be.
struct Header {
  uint64_t communicator = 0;
  uint64_t count = 0;
  uint32_t sequence = 0;  // The low bits of the flight record's, as is the digest.
  uint32_t digest = 0;
  Rank root = 0;
  uint32_t bytes = 0;  // Of the payload: from 0 to kMaxMessageBytes.
  Kind kind = Kind::kBarrier;
  DataType type = DataType::kInt8;
  Op op = Op::kSum;
  DataType wire_type = DataType::kInt8;
  uint8_t algorithm = 0;
  uint8_t protocol = 0;
  uint8_t channels = 0;
  uint8_t fused = 0;  // How many more calls of a group travel with this one.

  friend bool operator==(const Header& a, const Header& b) {
    return std::memcmp(&a, &b, sizeof(Header)) == 0;
  }
};
static_assert(sizeof(Header) == 40 && std::has_unique_object_representations_v<Header>);

// Where a payload goes.
class Sink {
 public:
  // Every piece starts at a multiple of this, in the payload. In memory a piece is aligned to as
  // much, or else as the sender's buffer is.
  static constexpr size_t kAlignment = 8;

  // Copies or reduces one piece. Pieces may come in any order, each once.
  virtual void Take(size_t offset, std::span<const std::byte> piece) = 0;
  // Where a link may put bytes itself instead of calling Take; null if they must be reduced.
  virtual std::byte* place() const = 0;

 protected:
  ~Sink() = default;
};

enum class Progress : uint8_t {
  kBlocked,  // Nothing moved.
  kMoved,    // Something did; call again.
  kDone,
  kFailed,  // See Link::error.
};

enum class Direction : uint8_t { kSend, kRecv };

// Whether a peer may read a payload where it lies, at any time until the link is flushed.
enum class Loan : uint8_t {
  kNone,      // No: the payload may change once it has been sent.
  kAllowed,   // The payload stays as it is until the peer has received it.
  kUncached,  // The same, and the payload is of a call that is too large for the caches.
};

struct LinkError {
  Fault::Kind kind = Fault::Kind::kLink;
  std::string what;    // The engine adds the peer and the call.
  std::string advice;  // What to do next, if known.
  Header received;     // For kMismatch.
};

// How to sleep until a blocked link may move.
struct Wakeup {
  int fd = -1;  // For poll; none if negative.
  int16_t events = 0;
  std::chrono::microseconds at_most = std::chrono::milliseconds(100);
};

// Carries messages to and from one peer, in order. One send and one receive are under way at a
// time, independent of each other; each is repeated, with the same arguments, until it is done.
class Link {
 public:
  Link() = default;
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  virtual ~Link() = default;

  // Done means that the payload's `header.bytes` may be reused. That may, but need not, wait for
  // the peer's Receive.
  virtual Progress Send(const Header& header, const std::byte* payload) = 0;
  // As Send, for a payload with a loan other than kNone.
  virtual Progress Lend(const Header& header, const std::byte* payload, Loan /*loan*/) {
    return Send(header, payload);
  }
  // As Send or Lend, for one of several links of a transport that get the same payload, one after
  // another. `first` marks the first of those links.
  virtual Progress Fan(const Header& header, const std::byte* payload, Loan loan, bool /*first*/) {
    return loan == Loan::kNone ? Send(header, payload) : Lend(header, payload, loan);
  }
  // Fails with kMismatch, before anything reaches the sink, unless the next message has this
  // header. What a peer sent before it closed its link can still be received.
  virtual Progress Receive(const Header& expected, Sink& sink) = 0;
  // Done if the next message has begun to arrive. Takes nothing of it.
  virtual Progress Peek() = 0;
  // Blocked until the peer needs no further call here for what has been sent and received so far.
  // Every engine call ends with it.
  virtual Progress Flush() { return Progress::kDone; }
  // After a failure anywhere: lets go of payload and sink at once, so that nothing touches the
  // user's buffers afterwards. Only destruction follows.
  virtual void Abandon() {}

  // Called when blocked (Flush counts as kSend). The engine tries once more, and then sleeps.
  virtual Wakeup Arm(Direction direction) = 0;
  // Where a link has a cheaper sleep than poll, takes it for a millisecond at most.
  virtual void Nap(Direction /*direction*/) {}

  const LinkError& error() const { return error_; }

 protected:
  Progress Fail(LinkError error) {
    error_ = std::move(error);
    return Progress::kFailed;
  }
  Progress Mismatch(const Header& received) {
    return Fail({.kind = Fault::Kind::kMismatch, .received = received});
  }

 private:
  LinkError error_;
};

// What the links of one engine share. It outlives them. Of the statuses here, ResourceExhausted
// becomes Fault::kResource, and Unavailable becomes Fault::kUnavailable.
class Transport {
 public:
  Transport() = default;
  Transport(const Transport&) = delete;
  Transport& operator=(const Transport&) = delete;
  virtual ~Transport() = default;

  // Takes the socket of Engine::Adopt. Any exchange over it is left to Send and Receive: the peer
  // opens its end only when it needs the link.
  virtual absl::StatusOr<std::unique_ptr<Link>> Open(Rank peer, Lane lane, Fd socket) = 0;

  // Lets the transport's links go on while the engine waits for another transport's. Returns how
  // long the engine may sleep before it calls Tend again.
  virtual std::chrono::microseconds Tend() { return Wakeup().at_most; }

  virtual absl::Status Register(void* /*buffer*/, size_t /*bytes*/) { return absl::OkStatus(); }
  virtual absl::Status Deregister(void* /*buffer*/) { return absl::OkStatus(); }
};

}  // namespace muster::collectives
