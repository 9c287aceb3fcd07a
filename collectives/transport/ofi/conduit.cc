#include "collectives/transport/ofi/conduit.h"

#include <chrono>
#include <cstring>
#include <utility>

namespace muster::collectives::ofi {
namespace {

using std::chrono::milliseconds;

// How long data may trail the end of the sideband: after a goodbye, and after a crash.
constexpr milliseconds kGraceAfterGoodbye{2000};
constexpr milliseconds kGraceAfterCrash{100};
// From here on a waiting rank sleeps a millisecond or more between polls, and asks to be woken.
constexpr milliseconds kAsleepAfter{32};
// An acknowledgement that the peer's NIC has not confirmed by then is repeated on the sideband.
constexpr milliseconds kAcknowledgementPatience{100};

absl::Status PeerLeft() { return absl::UnavailableError("the peer closed the link"); }

}  // namespace

Conduit::Conduit(const Rails& rails, Fd socket, uint32_t mailbox, size_t spread,
                 std::shared_ptr<Header> collective)
    : rails_(rails),
      mailbox_(mailbox),
      spread_(spread),
      collective_(std::move(collective)),
      sideband_(std::move(socket), Introduce(rails, mailbox)),
      outbox_(route_, news_),
      inbox_(route_, mailbox, news_) {}

bool Conduit::Connect() {
  if (connected()) return true;
  ReadSideband();
  if (sideband_.peer() == nullptr) return false;
  absl::StatusOr<Route> route = FindRoute(rails_, *sideband_.peer(), spread_);
  news_->failure.Update(route.status());
  if (route.ok()) route_ = *std::move(route);
  ++news_->events;
  return connected();
}

bool Conduit::ReadSideband() {
  if (!sideband_.Read()) return false;
  outbox_.Acknowledge(sideband_.tally().received);
  return true;
}

void Conduit::WriteTally(Tally::State state) {
  told_ = {.sent = outbox_.sent(), .received = inbox_.received(), .state = state};
  sideband_.Write(told_);
}

void Conduit::NoteCall(const Header& header) {
  if (header.kind != Kind::kSend) *collective_ = header;
}

bool Conduit::Send(const Header& header, const std::byte* payload, const UserBuffers::Buffer* lent,
                   Lock& lock) {
  if (sideband_.ended()) {
    news_->failure.Update(PeerLeft());
    return false;
  }
  if (!Connect()) return false;
  NoteCall(header);
  const auto beyond_window = [&] { return outbox_.sent() - sideband_.tally().received >= kWindow; };
  if (beyond_window() && (!ReadSideband() || beyond_window())) return false;
  if (!outbox_.Send(header, payload, lent, lock)) return false;
  const Clock::time_point now = Clock::now();
  if (now - std::exchange(last_send_, now) >= kAsleepAfter) WakePeer();
  return true;
}

// The fabric has nothing that every provider lets a rank sleep on, but the sideband's socket does.
void Conduit::WakePeer() {
  ReadSideband();
  const Tally& peer = sideband_.tally();
  if (peer.state == Tally::kAsleep && peer.received + 1 == outbox_.sent()) WriteTally(Tally::kOpen);
}

bool Conduit::Receive(const Header& expected, Sink& sink, Lock& lock) {
  if (!Connect()) return false;
  NoteCall(expected);
  if (!inbox_.Receive(expected, sink, *collective_, lock)) return false;
  if (inbox_.received() % (kWindow / 2) == 0) {
    WriteTally(Tally::kOpen);
    ReadSideband();
  }
  return true;
}

// What has not arrived may yet need this process, which may end as soon as the call has returned.
bool Conduit::Flush() {
  return outbox_.empty() &&
         (!inbox_.acknowledging() || told_.received == inbox_.received() || sideband_.ended());
}

void Conduit::FailIfPeerLeft(Direction direction) {
  if (!sideband_.ended()) return;
  const Tally& last = sideband_.tally();
  const auto waited = since_end_.Read(Clock::now());
  const bool under_way = direction == Direction::kRecv && inbox_.received() < last.sent;
  if (last.state == Tally::kGoodbye ? !under_way || waited > kGraceAfterGoodbye
                                    : waited > kGraceAfterCrash) {
    news_->failure.Update(PeerLeft());
  }
}

void Conduit::OnIdle(Direction direction, Clock::duration idle) {
  if (!connected()) return;  // No tally may come before the last of this end's rails.
  const bool up_to_date = told_.received == inbox_.received();
  if (direction == Direction::kRecv && !route_.peer_is_first_release && idle >= kAsleepAfter) {
    if (!up_to_date || told_.state != Tally::kAsleep) WriteTally(Tally::kAsleep);
  } else if (inbox_.acknowledging() && !up_to_date && idle >= kAcknowledgementPatience) {
    WriteTally(Tally::kOpen);
  }
}

const Path* Conduit::awaited_path() const {
  if (const Path* path = inbox_.awaited_path()) return path;
  return outbox_.awaits_nic() ? &route_.home() : nullptr;
}

void Conduit::Accept(uint64_t tag, std::span<const std::byte> envelope) {
  news_->answered = true;
  ++news_->events;
  if (Acknowledgement acknowledgement; envelope.size() == sizeof(acknowledgement)) {
    std::memcpy(&acknowledgement, envelope.data(), sizeof(acknowledgement));
    outbox_.Acknowledge(acknowledgement.arrived);
  } else if (!abandoned_ && !closed_) {
    inbox_.Accept(tag, envelope);
  }
}

void Conduit::Advance() {
  outbox_.Advance();
  inbox_.Advance(*collective_);
}

bool Conduit::busy() const {
  return connected() && !abandoned_ && news_->failure.ok() && (!outbox_.empty() || inbox_.busy());
}

void Conduit::Abandon() {
  if (std::exchange(abandoned_, true)) return;
  outbox_.Abandon();
  inbox_.Abandon();
}

void Conduit::Close() {
  closed_ = true;
  inbox_.Abandon();
  if (!news_->failure.ok()) Abandon();
  if (abandoned_) sideband_.EndWriting();
  Tend();
}

// An end that closes waits for its own sends, says goodbye, and keeps the provider running until
// the other end, whose sends the provider may still have to confirm, has ended its stream too.
bool Conduit::Tend() {
  const bool heard = ReadSideband();
  if (!sideband_.writing() || abandoned_) return heard;
  if (sideband_.ended()) {
    if (closed_ || sideband_.tally().state != Tally::kGoodbye || outbox_.empty()) {
      inbox_.StopReading();
      sideband_.EndWriting();
    }
  } else if (closed_ && outbox_.empty()) {
    WriteTally(Tally::kGoodbye);
    sideband_.EndWriting();
  }
  return heard;
}

bool Conduit::parting() const {
  if (abandoned_ || !news_->failure.ok()) return false;
  // A link that never connected has nothing on the fabric.
  return sideband_.ended() ? sideband_.writing() : closed_ && connected();
}

bool Conduit::finished() const {
  return closed_ && !parting() && (outbox_.empty() || sideband_.ended_by_peer());
}

}  // namespace muster::collectives::ofi
