// The sending half of a link: the messages that the link has accepted, until they have arrived.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "collectives/transport/ofi/route.h"
#include "collectives/transport/ofi/staging.h"
#include "collectives/transport/ofi/user_buffers.h"
#include "collectives/transport/transport.h"

namespace muster::collectives::ofi {

class Outbox {
 public:
  // The route outlives the outbox, and has its paths by the first Send.
  Outbox(const Route& route, std::shared_ptr<LinkNews> news)
      : route_(route), news_(std::move(news)) {}

  // Copies the payload into staging memory and queues the message. With `lent`, a registered buffer
  // that holds the payload, the peer reads the payload where it lies instead. False while there is
  // no room; the caller then repeats the call with the same arguments.
  bool Send(const Header& header, const std::byte* payload, const UserBuffers::Buffer* lent,
            Lock& lock);
  // The peer has said that its first `arrived` messages are whole.
  void Acknowledge(uint64_t arrived);
  // Posts what can be posted, and releases the messages that have arrived.
  void Advance();
  // Stops sending. Staged pieces that the peer may yet read are kept until they are acknowledged,
  // since the peer would otherwise read another message's bytes and take them for its own.
  void Abandon();

  uint64_t sent() const { return sent_; }
  bool empty() const { return queue_.empty(); }
  // Whether an envelope has been posted, and the peer's NIC has not confirmed it.
  bool awaits_nic() const;

 private:
  struct Message {
    uint64_t number = 0;
    bool read = false;  // See Route::Reads.
    std::vector<Piece> pieces;
    std::vector<OperationPtr> staged;  // For each piece, unless the payload is lent.
    OperationPtr envelope;
  };

  bool StagePieces(Message& message, const std::byte* payload, Lock& lock);
  bool StageEnvelope(Message& message, const Header& header, const std::byte* payload,
                     const UserBuffers::Buffer* lent);
  Pool::Need need() const { return empty() ? Pool::Need::kNow : Pool::Need::kAhead; }
  bool Post(const Message& message);
  bool Arrived(const Message& message) const;

  const Route& route_;
  const std::shared_ptr<LinkNews> news_;
  std::optional<Message> draft_;  // The message of a Send that is not done.
  std::deque<Message> queue_;
  // The messages that are numbered below these have been:
  uint64_t sent_ = 0;          // queued,
  uint64_t posted_ = 0;        // posted with all their pieces,
  uint64_t acknowledged_ = 0;  // found whole by the peer.
  uint64_t pieces_ = 0;        // For Route::Cut.
};

}  // namespace muster::collectives::ofi
