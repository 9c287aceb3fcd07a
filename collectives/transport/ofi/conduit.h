// Ordered messages to and from one peer, over a fabric that keeps no order: a link's two halves,
// and how the link connects, learns that its peer has gone, and parts.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "absl/status/status.h"
#include "collectives/transport/ofi/awake_time.h"
#include "collectives/transport/ofi/inbox.h"
#include "collectives/transport/ofi/outbox.h"
#include "collectives/transport/ofi/route.h"
#include "collectives/transport/ofi/sideband.h"
#include "collectives/transport/transport.h"

namespace muster::collectives::ofi {

// The state behind a Link. A conduit outlives its Link, until it is finished.
class Conduit {
 public:
  // `mailbox` is unique in the fabric, and `spread` is as for FindRoute. `collective` is shared by
  // the links of one engine; see Inbox::Advance.
  Conduit(const Rails& rails, Fd socket, uint32_t mailbox, size_t spread,
          std::shared_ptr<Header> collective);
  Conduit(const Conduit&) = delete;
  Conduit& operator=(const Conduit&) = delete;

  // One attempt at the call of Link with that name; true if the call is done. None of them polls.
  bool Send(const Header& header, const std::byte* payload, const UserBuffers::Buffer* lent,
            Lock& lock);
  bool Receive(const Header& expected, Sink& sink, Lock& lock);
  bool Peek() { return Connect() && inbox_.has_next(); }
  bool Flush();
  // For a call that is not done: fails the link if the peer has left, and nothing more can come.
  void FailIfPeerLeft(Direction direction);
  // For a call that has not moved for `idle`: tells the peer what the peer needs to know of that.
  void OnIdle(Direction direction, Clock::duration idle);
  // The path on which an operation waits for the peer's NIC, or null.
  const Path* awaited_path() const;

  // For the fabric: takes an envelope, and does the work that goes on between the link's calls.
  void Accept(uint64_t tag, std::span<const std::byte> envelope);
  void Advance();
  bool busy() const;

  // Stops all work, after a failure anywhere. The sideband stays open, so that the peer does not
  // take this rank for the cause.
  void Abandon();
  // Starts to part from the peer, which Tend completes.
  void Close();
  // Reads the sideband, and does this end's share of a parting. True if the peer said anything.
  bool Tend();
  // Whether one end has begun to part, and the other has yet to answer.
  bool parting() const;
  // Whether the link is closed, and the peer needs nothing more of the conduit.
  bool finished() const;

  bool closed() const { return closed_; }
  uint32_t mailbox() const { return mailbox_; }
  const LinkNews& news() const { return *news_; }
  const std::optional<Header>& mismatch() const { return inbox_.mismatch(); }
  const Sideband& sideband() const { return sideband_; }

 private:
  bool connected() const { return !route_.paths.empty(); }
  bool Connect();
  bool ReadSideband();
  void WriteTally(Tally::State state);
  void WakePeer();
  void NoteCall(const Header& header);

  const Rails& rails_;
  const uint32_t mailbox_;
  const size_t spread_;
  const std::shared_ptr<Header> collective_;
  const std::shared_ptr<LinkNews> news_ = std::make_shared<LinkNews>();
  Sideband sideband_;
  Route route_;
  Outbox outbox_;
  Inbox inbox_;
  Tally told_;  // The last tally that this end wrote.
  Clock::time_point last_send_;
  AwakeTime since_end_;  // For which calls have waited since the sideband's end.
  bool closed_ = false;
  bool abandoned_ = false;
};

}  // namespace muster::collectives::ofi
