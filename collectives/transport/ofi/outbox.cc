#include "collectives/transport/ofi/outbox.h"

#include <algorithm>
#include <cstring>

namespace muster::collectives::ofi {
namespace {

using State = Operation::State;

// Half of the shortest transmit queue, so that a link to a silent peer cannot fill a rail's.
constexpr size_t kMostQueued = 64;

static_assert(sizeof(Header) + kEagerBytes <= kEnvelopeBytes);
static_assert(kMaxMessageBytes <= kMostPieces * kLargestPiece / 2);

}  // namespace

bool Outbox::Send(const Header& header, const std::byte* payload, const UserBuffers::Buffer* lent,
                  Lock& lock) {
  if (!draft_.has_value()) {
    if (queue_.size() == kMostQueued) return false;
    draft_ = {.number = sent_, .read = route_.Reads(header.bytes)};
    if (header.bytes > kEagerBytes) draft_->pieces = route_.Cut(header.bytes, sent_, pieces_);
  }
  if (!draft_->read || !route_.peer_may_read_user_buffers) lent = nullptr;
  if (lent == nullptr && !StagePieces(*draft_, payload, lock)) return false;
  if (!StageEnvelope(*draft_, header, payload, lent)) return false;
  queue_.push_back(*std::exchange(draft_, std::nullopt));
  ++sent_;
  Advance();
  return true;
}

bool Outbox::StagePieces(Message& message, const std::byte* payload, Lock& lock) {
  while (message.staged.size() < message.pieces.size()) {
    const Piece& piece = message.pieces[message.staged.size()];
    OperationPtr staged =
        Stage(route_.paths[piece.path].rail->outgoing(), piece.size, need(), news_);
    if (staged == nullptr) return false;
    std::byte* const copy = message.staged.emplace_back(std::move(staged))->buffer.bytes().data();
    WithoutLock(lock, [&] { std::memcpy(copy, payload + piece.offset, piece.size); });
  }
  return true;
}

bool Outbox::StageEnvelope(Message& message, const Header& header, const std::byte* payload,
                           const UserBuffers::Buffer* lent) {
  std::array<Location, kMostPieces> locations;
  std::span<const std::byte> body;
  if (message.pieces.empty()) {
    body = {payload, header.bytes};
  } else if (message.read) {
    for (size_t i = 0; i < message.pieces.size(); ++i) {
      const Piece& piece = message.pieces[i];
      locations[i] = lent != nullptr ? lent->LocationOf(payload + piece.offset,
                                                        route_.paths[piece.path].rail_index)
                                     : message.staged[i]->buffer.location();
    }
    body = std::as_bytes(std::span(locations).first(message.pieces.size()));
  }
  message.envelope =
      Stage(route_.home().rail->envelopes(), sizeof(Header) + body.size(), need(), news_);
  if (message.envelope == nullptr) return false;
  std::byte* const bytes = message.envelope->buffer.bytes().data();
  std::memcpy(bytes, &header, sizeof(Header));
  std::copy_n(body.data(), body.size(), bytes + sizeof(Header));
  return true;
}

void Outbox::Acknowledge(uint64_t arrived) {
  if (arrived <= acknowledged_) return;
  acknowledged_ = arrived;
  ++news_->events;
  Advance();
}

void Outbox::Advance() {
  while (posted_ < sent_ && Post(queue_[posted_ - queue_.front().number])) ++posted_;
  while (!empty() && queue_.front().number < posted_ && Arrived(queue_.front())) queue_.pop_front();
}

// True once all of the message is posted.
bool Outbox::Post(const Message& message) {
  const auto post = [&](const OperationPtr& operation, const Path& path, size_t part) {
    if (operation->state == State::kNew) {
      path.rail->endpoint().Send(operation, path.peer,
                                 Tag::Of(route_.peer_mailbox, message.number, part));
    }
    return operation->state != State::kNew;
  };
  bool posted = post(message.envelope, route_.home(), 0);
  for (size_t i = 0; !message.read && i < message.staged.size(); ++i) {
    posted &= post(message.staged[i], route_.paths[message.pieces[i].path], 1 + i);
  }
  return posted;
}

bool Outbox::Arrived(const Message& message) const {
  const auto done = [](const OperationPtr& operation) { return operation->state == State::kDone; };
  return message.number < acknowledged_ ||
         (!message.read && done(message.envelope) && std::ranges::all_of(message.staged, done));
}

void Outbox::Abandon() {
  draft_.reset();
  std::erase_if(queue_, [](Message& message) {
    const bool offered = message.read && message.envelope->state != State::kNew;
    message.envelope->buffer.Orphan();
    for (const OperationPtr& piece : message.staged) piece->buffer.Orphan();
    return !offered || message.staged.empty();
  });
  posted_ = sent_;
}

bool Outbox::awaits_nic() const {
  return std::ranges::any_of(
      queue_, [](const Message& message) { return message.envelope->state == State::kPending; });
}

}  // namespace muster::collectives::ofi
