#include "collectives/transport/ofi/inbox.h"

#include <algorithm>
#include <cstring>

namespace muster::collectives::ofi {
namespace {

using State = Operation::State;

absl::Status WrongSize() { return absl::UnavailableError("a message arrived with the wrong size"); }

// How many messages the call that starts with this one is sure to have on the link.
uint64_t MessagesOf(const Header& first) {
  if (first.kind != Kind::kSend || first.bytes == 0) return 1;
  return (first.count * SizeOf(first.type) + first.bytes - 1) / first.bytes;
}

}  // namespace

void Inbox::Accept(uint64_t tag, std::span<const std::byte> envelope) {
  const uint64_t number = Tag::Number(tag, received_);
  Header header;
  std::memcpy(&header, envelope.data(), std::min(sizeof(Header), envelope.size()));
  const size_t body = envelope.size() - sizeof(Header);
  if (envelope.size() < sizeof(Header) || header.bytes > kMaxMessageBytes ||
      (header.bytes <= kEagerBytes && body != header.bytes)) {
    news_->failure.Update(WrongSize());
    return;
  }
  Message& message = messages_[number];
  message.header = header;
  message.body.resize((body + sizeof(uint64_t) - 1) / sizeof(uint64_t));
  std::copy_n(envelope.data() + sizeof(Header), body,
              reinterpret_cast<std::byte*>(message.body.data()));
}

void Inbox::Advance(const Header& collective) {
  for (auto it = messages_.find(fetching_); it != messages_.end() && it->first == fetching_; ++it) {
    auto& [number, message] = *it;
    const bool eager = message.header.bytes <= kEagerBytes;
    if (!eager && !(Wanted(number, message.header, collective) && Fetch(number, message))) break;
    ++fetching_;
  }
  for (auto it = messages_.find(arrived_); it != messages_.end() && it->first < fetching_; ++it) {
    auto& [number, message] = *it;
    for (size_t piece = 0; piece < message.staged.size(); ++piece) Post(number, message, piece);
    if (number != arrived_ || !Whole(message)) continue;
    ++arrived_;
    owes_acknowledgement_ |= route_.Reads(message.header.bytes);
  }
  Acknowledge();
}

bool Inbox::Wanted(uint64_t number, const Header& header, const Header& collective) const {
  return number < due_ || (header.kind != Kind::kSend && header.sequence == collective.sequence &&
                           header.digest == collective.digest);
}

// Gives each of the message's pieces its staging memory. True once all have theirs.
bool Inbox::Fetch(uint64_t number, Message& message) {
  if (message.pieces.empty()) message.pieces = route_.Cut(message.header.bytes, number, pieces_);
  const size_t locations = route_.Reads(message.header.bytes) ? message.pieces.size() : 0;
  if (std::span(message.body).size_bytes() != locations * sizeof(Location)) {
    news_->failure.Update(WrongSize());
    return false;
  }
  const bool awaited = number == received_ && number < due_;
  while (message.staged.size() < message.pieces.size()) {
    const Piece& piece = message.pieces[message.staged.size()];
    OperationPtr staged = Stage(route_.paths[piece.path].rail->incoming(), piece.size,
                                awaited ? Pool::Need::kNow : Pool::Need::kAhead, news_);
    if (staged == nullptr) return false;
    message.staged.push_back(std::move(staged));
  }
  return true;
}

void Inbox::Post(uint64_t number, const Message& message, size_t piece) {
  const OperationPtr& operation = message.staged[piece];
  const size_t path_index = message.pieces[piece].path;
  const Path& path = route_.paths[path_index];
  if (!route_.Reads(message.header.bytes)) {
    if (operation->state != State::kNew) return;
    operation->filled_by_packets = true;
    path.rail->endpoint().Receive(operation, Tag::Of(mailbox_, number, 1 + piece), 0);
    return;
  }
  first_reads_.resize(route_.paths.size());
  FirstRead& first = first_reads_[path_index];
  if (operation->state == State::kDone) first = FirstRead::kDone;
  if (operation->state != State::kNew || first == FirstRead::kPosted || !reading_) return;
  operation->filled_by_packets = first != FirstRead::kDone;
  path.rail->endpoint().Read(operation, path.peer,
                             {message.body[2 * piece], message.body[(2 * piece) + 1]});
  if (first == FirstRead::kNotPosted && operation->state != State::kNew) first = FirstRead::kPosted;
}

bool Inbox::Whole(const Message& message) {
  const bool read = route_.Reads(message.header.bytes);
  if (read && !reading_) return false;
  for (size_t i = 0; i < message.staged.size(); ++i) {
    const Operation& operation = *message.staged[i];
    if (operation.state != State::kDone) return false;
    if (read || operation.received == message.pieces[i].size) continue;
    news_->failure.Update(WrongSize());
    return false;
  }
  return true;
}

// A failed acknowledgement does not fail the link: the sideband can say the same.
void Inbox::Acknowledge() {
  const Path& home = route_.home();
  const bool unposted = acknowledgement_ != nullptr && acknowledgement_->state == State::kNew;
  if (!unposted) {
    if (!owes_acknowledgement_) return;
    OperationPtr next =
        Stage(home.rail->envelopes(), sizeof(Acknowledgement), Pool::Need::kNow, news_);
    if (next == nullptr) return;
    next->news = nullptr;
    acknowledgement_ = std::move(next);
  }
  owes_acknowledgement_ = false;
  const Acknowledgement content{arrived_};
  std::memcpy(acknowledgement_->buffer.bytes().data(), &content, sizeof(content));
  home.rail->endpoint().Send(acknowledgement_, home.peer, Tag::Of(route_.peer_mailbox, 0, 0));
}

bool Inbox::Receive(const Header& expected, Sink& sink, const Header& collective, Lock& lock) {
  if (due_ <= received_) due_ = received_ + MessagesOf(expected);
  if (!has_next()) return false;
  Message& message = messages_.begin()->second;
  if (message.header != expected) {
    mismatch_ = message.header;
    news_->failure.Update(absl::InvalidArgumentError("the message belongs to another call"));
    return false;
  }
  if (arrived_ == received_) Advance(collective);
  if (arrived_ == received_) return false;
  Deliver(message, sink, lock);
  messages_.erase(received_++);
  return true;
}

void Inbox::Deliver(const Message& message, Sink& sink, Lock& lock) {
  if (message.pieces.empty()) {
    const auto payload = std::as_bytes(std::span(message.body)).first(message.header.bytes);
    if (!payload.empty()) sink.Take(0, payload);
    return;
  }
  WithoutLock(lock, [&] {
    for (size_t i = 0; i < message.pieces.size(); ++i) {
      sink.Take(message.pieces[i].offset, message.staged[i]->buffer.bytes());
    }
  });
}

void Inbox::Abandon() {
  for (const auto& [number, message] : messages_) {
    for (const OperationPtr& piece : message.staged) piece->buffer.Orphan();
  }
  messages_.clear();
  owes_acknowledgement_ = false;
  acknowledgement_ = nullptr;
}

bool Inbox::busy() const {
  return (!messages_.empty() && messages_.rbegin()->first >= arrived_) || owes_acknowledgement_ ||
         (acknowledgement_ != nullptr && acknowledgement_->state == State::kNew);
}

bool Inbox::acknowledging() const {
  return owes_acknowledgement_ ||
         (acknowledgement_ != nullptr && acknowledgement_->state != State::kDone);
}

const Path* Inbox::awaited_path() const {
  for (const auto& [number, message] : messages_) {
    for (size_t i = 0; i < message.staged.size(); ++i) {
      if (message.staged[i]->state == State::kPending) return &route_.paths[message.pieces[i].path];
    }
  }
  return nullptr;
}

}  // namespace muster::collectives::ofi
