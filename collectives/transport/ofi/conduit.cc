#include "collectives/transport/ofi/conduit.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <string>
#include <utility>

#include "collectives/transport/ofi/errors.h"

namespace muster::collectives::ofi {
namespace {

static_assert(sizeof(Header) + kEagerBytes <= kEnvelopeBytes);

// Providers buffer without limit what arrives before its receive, so a sender keeps within this
// many messages of its receiver.
constexpr uint64_t kWindow = 128;

// How long data may trail the end of the sideband: after a goodbye, and after a crash.
constexpr std::chrono::milliseconds kGraceAfterGoodbye{2000};
constexpr std::chrono::milliseconds kGraceAfterCrash{100};

uint64_t Tag(uint32_t mailbox, uint64_t number) {
  return uint64_t{mailbox} << 32 | static_cast<uint32_t>(number << kPartBits);
}

size_t EagerBytes(const Header& header) { return header.bytes <= kEagerBytes ? header.bytes : 0; }

Greeting Greet(Fabric& fabric, uint32_t mailbox) {
  Greeting greeting{.mailbox = mailbox,
                    .protocol = fabric.rail(0).info().ep_attr->protocol,
                    .rails = static_cast<uint32_t>(fabric.rails())};
  for (int rail = 0; rail < fabric.rails(); ++rail) {
    Greeting::Address& address = greeting.addresses[rail];
    address.size = fabric.rail(rail).address().copy(address.bytes.data(), address.bytes.size());
  }
  return greeting;
}

absl::StatusOr<Route> FindRoute(Fabric& fabric, const Greeting& peer, int spread) {
  if (peer.magic != Greeting::kMagic || peer.rails < 1 || peer.rails > kMaxRails ||
      peer.protocol != fabric.rail(0).info().ep_attr->protocol) {
    return WithAdvice(absl::FailedPreconditionError("the peer speaks another fabric protocol"),
                      "give every rank the same MUSTER_PROVIDER, and the same libfabric");
  }
  const int rails = std::min(fabric.rails(), static_cast<int>(peer.rails));
  Route route{.home = spread % rails};
  for (int rail = 0; rail < rails; ++rail) {
    const Greeting::Address& address = peer.addresses[rail];
    const absl::StatusOr<fi_addr_t> resolved = fabric.rail(rail).Resolve(
        std::string(address.bytes.data(), std::min<size_t>(address.size, address.bytes.size())));
    if (!resolved.ok()) return resolved.status();
    route.peer.push_back(*resolved);
  }
  return route;
}

}  // namespace

Conduit::Conduit(Fabric& fabric, Fd socket, uint32_t mailbox, int spread)
    : fabric_(fabric),
      mailbox_(mailbox),
      spread_(spread),
      sideband_(std::move(socket), Greet(fabric, mailbox)),
      outgoing_(fabric, route_, failure_),
      incoming_(fabric, route_, failure_) {
  for (Envelope& envelope : outbox_) envelope.operation.failure = &failure_;
  inbox_.operation.failure = &failure_;
}

bool Conduit::Connect() {
  if (!route_.peer.empty()) return true;
  sideband_.Read();
  if (!sideband_.greeting().has_value()) return false;
  absl::StatusOr<Route> route = FindRoute(fabric_, *sideband_.greeting(), spread_);
  failure_.Update(route.status());
  if (route.ok()) route_ = *std::move(route);
  fabric_.NoteActivity();
  return !route_.peer.empty();
}

bool Conduit::Fill(Envelope& envelope, size_t size) {
  envelope.buffer = fabric_.envelopes().Take();
  const absl::StatusOr<Extent> extent =
      fabric_.Prepare(*envelope.buffer, envelope.buffer->bytes.first(size), route_.home);
  failure_.Update(extent.status());
  if (extent.ok()) envelope.extent = *extent;
  return extent.ok();
}

// True if none is left with the provider.
bool Conduit::ReclaimEnvelopes() {
  for (; reclaimed_ < sent_; ++reclaimed_) {
    Envelope& envelope = outbox_[reclaimed_ % outbox_.size()];
    if (envelope.operation.pending) return false;
    envelope.buffer.reset();
  }
  return true;
}

// Not fi_inject: it has no completion, so an unreachable peer could not be named.
bool Conduit::PostHeader(const Header& header, const std::byte* payload) {
  ReclaimEnvelopes();
  if (sent_ - reclaimed_ == outbox_.size()) return false;
  if (sent_ - sideband_.tally().received >= kWindow) {
    sideband_.Read();
    if (sent_ - sideband_.tally().received >= kWindow) return false;
  }
  Envelope& envelope = outbox_[sent_ % outbox_.size()];
  if (envelope.buffer == nullptr) {
    if (!Fill(envelope, sizeof(Header) + EagerBytes(header))) return false;
    std::memcpy(envelope.extent.data, &header, sizeof(Header));
    std::copy_n(payload, EagerBytes(header), envelope.extent.data + sizeof(Header));
  }
  return fabric_.rail(route_.home)
      .Send(envelope.operation, envelope.extent, route_.peer[route_.home],
            Tag(sideband_.greeting()->mailbox, sent_));
}

bool Conduit::TrySend(const Header& header, const std::byte* payload) {
  if (!sending_payload_) {
    if (!Connect() || !PostHeader(header, payload)) return false;
    fabric_.NoteActivity();
    sending_payload_ = header.bytes > kEagerBytes;
    if (sending_payload_) outgoing_.Start(header.bytes, Tag(sideband_.greeting()->mailbox, sent_));
  }
  if (sending_payload_ && !outgoing_.Send(payload)) return false;
  sending_payload_ = false;
  ++sent_;
  return true;
}

bool Conduit::TakeHeader(const Header& expected, Sink& sink) {
  if (!header_posted_) {
    if (inbox_.buffer == nullptr && !Fill(inbox_, kEnvelopeBytes)) return false;
    header_posted_ = fabric_.rail(route_.home)
                         .Receive(inbox_.operation, inbox_.extent, Tag(mailbox_, received_));
    return false;
  }
  if (inbox_.operation.pending) return false;
  Header header;
  std::memcpy(&header, inbox_.extent.data, sizeof(Header));
  if (inbox_.operation.received != sizeof(Header) + EagerBytes(header)) {
    failure_ = absl::UnavailableError("a message arrived with the wrong size");
    return false;
  }
  if (header != expected) {
    mismatch_ = header;
    failure_ = absl::InvalidArgumentError("the message belongs to another call");
    return false;
  }
  if (EagerBytes(header) > 0) sink.Take(0, {inbox_.extent.data + sizeof(Header), header.bytes});
  inbox_.buffer.reset();
  header_posted_ = false;
  return true;
}

bool Conduit::TryReceive(const Header& expected, Sink& sink) {
  if (!receiving_payload_) {
    if (!Connect() || !TakeHeader(expected, sink)) return false;
    receiving_payload_ = expected.bytes > kEagerBytes;
    if (receiving_payload_) incoming_.Start(expected.bytes, Tag(mailbox_, received_));
  }
  if (receiving_payload_ && !incoming_.Receive(sink)) return false;
  receiving_payload_ = false;
  if (++received_ % (kWindow / 2) == 0) sideband_.Write({.sent = sent_, .received = received_});
  return true;
}

template <typename Try>
Progress Conduit::Drive(Direction direction, Try attempt) {
  const uint64_t before = fabric_.activity();
  if (failure_.ok() && attempt()) return Progress::kDone;
  fabric_.Poll();
  if (failure_.ok() && fabric_.activity() != before && attempt()) return Progress::kDone;
  if (sideband_.ended().has_value()) FailIfPeerLeft(direction);
  failure_.Update(fabric_.failure());
  if (!failure_.ok()) return Progress::kFailed;
  return fabric_.activity() != before ? Progress::kMoved : Progress::kBlocked;
}

Progress Conduit::Send(const Header& header, const std::byte* payload) {
  if (sideband_.ended().has_value() && !sending_payload_) {
    failure_.Update(absl::UnavailableError("the peer closed the link"));
  }
  return Drive(Direction::kSend, [&] { return TrySend(header, payload); });
}

Progress Conduit::Receive(const Header& expected, Sink& sink) {
  return Drive(Direction::kRecv, [&] { return TryReceive(expected, sink); });
}

// A send that has not completed may yet need repeating, which ends if the process does.
Progress Conduit::Flush() {
  return Drive(Direction::kSend,
               [&] { return ReclaimEnvelopes() || sideband_.tally().received == sent_; });
}

void Conduit::FailIfPeerLeft(Direction direction) {
  const Tally& last = sideband_.tally();
  const auto waited = Sideband::Clock::now() - *sideband_.ended();
  const bool under_way =
      direction == Direction::kSend ? sent_ < last.received : received_ < last.sent;
  if (last.goodbye == 0 ? waited > kGraceAfterCrash : !under_way || waited > kGraceAfterGoodbye) {
    failure_.Update(absl::UnavailableError("the peer closed the link"));
  }
}

void Conduit::Abandon() {
  abandoned_ = true;
  // A receive that has been matched cannot be cancelled; only closing the endpoint ends it.
  if (outgoing_.borrows() || incoming_.borrows()) fabric_.Stop();
  outgoing_.Release();
  incoming_.Release();
}

void Conduit::Close() {
  closed_ = true;
  if (sending_payload_ || receiving_payload_ || !failure_.ok()) Abandon();
  if (abandoned_) sideband_.EndWriting();
  Tend();
}

// An end that closes waits for its own sends, says goodbye, and keeps the provider running until
// the other end, whose sends may still need acknowledging, has ended its stream too.
void Conduit::Tend() {
  sideband_.Read();
  if (!sideband_.writing() || abandoned_) return;
  if (sideband_.ended().has_value()) {
    const Tally& last = sideband_.tally();
    const bool needs_peer =
        !ReclaimEnvelopes() || receiving_payload_ || (sending_payload_ && sent_ < last.received);
    if (closed_ || last.goodbye == 0 || !needs_peer) {
      fabric_.Poll();
      sideband_.EndWriting();
    }
  } else if (closed_ && ReclaimEnvelopes()) {
    sideband_.Write({.sent = sent_, .received = received_, .goodbye = 1});
    sideband_.EndWriting();
  }
}

bool Conduit::parting() const {
  if (abandoned_ || !fabric_.failure().ok()) return false;
  // A link that never connected has nothing on the fabric.
  return sideband_.ended().has_value() ? sideband_.writing() : closed_ && !route_.peer.empty();
}

}  // namespace muster::collectives::ofi
