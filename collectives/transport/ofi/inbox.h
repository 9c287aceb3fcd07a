// The receiving half of a link. The inbox puts envelopes back in order, and fetches their pieces
// into staging memory ahead of the calls to Receive.
//
// The fabric never writes to a user's buffer: only Receive does, on the caller's thread. So a call
// that fails can return at once, although the provider cannot cancel what is under way.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "collectives/transport/ofi/route.h"
#include "collectives/transport/ofi/staging.h"
#include "collectives/transport/transport.h"

namespace muster::collectives::ofi {

class Inbox {
 public:
  // The route outlives the inbox, and has its paths by the first Advance or Receive.
  Inbox(const Route& route, uint32_t mailbox, std::shared_ptr<LinkNews> news)
      : route_(route), mailbox_(mailbox), news_(std::move(news)) {}

  // Keeps a copy of a message's envelope.
  void Accept(uint64_t tag, std::span<const std::byte> envelope);
  // Fetches the messages of the current call, and acknowledges those that have been read. Messages
  // of later calls wait, so that they cannot tie up the staging memory. `collective` is a header of
  // the collective that the link's engine is in, or was in last.
  void Advance(const Header& collective);
  // Gives the next message to the sink, if the message has arrived whole. True if so.
  bool Receive(const Header& expected, Sink& sink, const Header& collective, Lock& lock);
  // Refuses every message that has not been read whole by now, because the peer is about to be told
  // that it may reuse the memory.
  void StopReading() { reading_ = false; }
  void Abandon();

  uint64_t received() const { return received_; }
  // Whether the envelope of the message that Receive would take has come.
  bool has_next() const { return !messages_.empty() && messages_.begin()->first == received_; }
  // The next message's header, if Receive found it to differ from the expected one.
  const std::optional<Header>& mismatch() const { return mismatch_; }
  // Whether Advance has anything left to do.
  bool busy() const;
  // Whether the peer has yet to get an acknowledgement that it is owed.
  bool acknowledging() const;
  // The path of the oldest piece that is on its way, or null.
  const Path* awaited_path() const;

 private:
  struct Message {
    Header header;
    std::vector<uint64_t> body;  // What follows the header in the envelope, aligned for a Sink.
    std::vector<Piece> pieces;
    std::vector<OperationPtr> staged;  // For each piece that has its staging memory.
  };

  bool Wanted(uint64_t number, const Header& header, const Header& collective) const;
  bool Fetch(uint64_t number, Message& message);
  void Post(uint64_t number, const Message& message, size_t piece);
  bool Whole(const Message& message);
  void Acknowledge();
  static void Deliver(const Message& message, Sink& sink, Lock& lock);

  const Route& route_;
  const uint32_t mailbox_;
  const std::shared_ptr<LinkNews> news_;
  std::map<uint64_t, Message> messages_;  // By number.
  // The messages that are numbered below these have been:
  uint64_t received_ = 0;  // given to their sinks,
  uint64_t arrived_ = 0;   // found whole,
  uint64_t fetching_ = 0;  // given an operation for every piece,
  uint64_t due_ = 0;       // asked for, by Receive or as the rest of its transfer.
  uint64_t pieces_ = 0;    // For Route::Cut.
  bool reading_ = true;
  std::optional<Header> mismatch_;

  // Each path's first read goes alone. Until libfabric 1.17 has heard from the peer's endpoint, it
  // turns reads into packets, and the answer to the first read tells that it has heard.
  enum class FirstRead : uint8_t { kNotPosted, kPosted, kDone };
  std::vector<FirstRead> first_reads_;

  bool owes_acknowledgement_ = false;
  OperationPtr acknowledgement_;  // The latest.
};

}  // namespace muster::collectives::ofi
