#include "collectives/transport/tcp/tcp.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>

#include "collectives/transport/system_error.h"

namespace muster::collectives {
namespace {

// A payload up to this size is copied next to its header, which costs less than a second call or a
// gathering one.
constexpr size_t kSmallBytes = 4096;

// Shared by all links, since each empties it before it returns. The payload starts a cache line.
struct Staging {
  static constexpr size_t kPayloadOffset = 64;
  static constexpr size_t kPayloadBytes = size_t{256} << 10;

  std::byte* payload() { return bytes.data() + kPayloadOffset; }
  std::byte* header() { return payload() - sizeof(Header); }

  alignas(kPayloadOffset) std::array<std::byte, kPayloadOffset + kPayloadBytes> bytes;
};

class TcpLink final : public Link {
 public:
  TcpLink(Fd socket, Staging& staging) : socket_(std::move(socket)), staging_(staging) {}

  Progress Send(const Header& header, const std::byte* payload) override {
    const ssize_t written = Write(header, payload);
    if (written < 0) return Stalled("send");
    sent_ += written;
    if (sent_ < sizeof(Header) + header.bytes) return Progress::kMoved;
    sent_ = 0;
    return Progress::kDone;
  }

  // Never reads beyond the message that is expected, so nothing has to be kept for later.
  Progress Receive(const Header& expected, Sink& sink) override {
    const bool direct = checked_ && held_ == 0 && sink.place() != nullptr;
    const Progress progress = direct ? ReadInPlace(expected, sink) : ReadStaged(expected, sink);
    if (progress != Progress::kMoved || !checked_ || delivered_ < expected.bytes) return progress;
    checked_ = false;
    delivered_ = 0;
    return Progress::kDone;
  }

  Progress Peek() override {
    if (checked_ || held_ != 0) return Progress::kDone;
    std::byte first{};
    const ssize_t got = recv(socket_.get(), &first, 1, MSG_PEEK | MSG_DONTWAIT);
    if (got > 0) return Progress::kDone;
    return got == 0 ? Fail(PeerClosed()) : Stalled("recv");
  }

  Wakeup Arm(Direction direction) override {
    return {socket_.get(), static_cast<int16_t>(direction == Direction::kSend ? POLLOUT : POLLIN)};
  }

 private:
  ssize_t Write(const Header& header, const std::byte* payload) {
    constexpr int kFlags = MSG_NOSIGNAL | MSG_DONTWAIT;
    const size_t left = sizeof(Header) + header.bytes - sent_;
    if (sent_ >= sizeof(Header)) {
      return send(socket_.get(), payload + (sent_ - sizeof(Header)), left, kFlags);
    }
    std::memcpy(staging_.header(), &header, sizeof(Header));
    if (header.bytes <= kSmallBytes) {
      std::copy_n(payload, header.bytes, staging_.payload());
      return send(socket_.get(), staging_.header() + sent_, left, kFlags);
    }
    std::array<iovec, 2> parts = {{
        {staging_.header() + sent_, sizeof(Header) - sent_},
        {const_cast<std::byte*>(payload), header.bytes},  // NOLINT(*-const-cast): only read.
    }};
    const msghdr message{.msg_iov = parts.data(), .msg_iovlen = parts.size()};
    return sendmsg(socket_.get(), &message, kFlags);
  }

  Progress ReadInPlace(const Header& expected, Sink& sink) {
    const ssize_t got =
        recv(socket_.get(), sink.place() + delivered_, expected.bytes - delivered_, MSG_DONTWAIT);
    if (got <= 0) return got == 0 ? Fail(PeerClosed()) : Stalled("recv");
    delivered_ += got;
    return Progress::kMoved;
  }

  Progress ReadStaged(const Header& expected, Sink& sink) {
    const size_t most = sink.place() != nullptr ? kSmallBytes : Staging::kPayloadBytes;
    std::byte* const begin = checked_ ? staging_.payload() : staging_.header();
    std::byte* const limit = staging_.payload() + std::min(most, expected.bytes - delivered_);
    const ssize_t got = recv(socket_.get(), begin + held_, limit - begin - held_, MSG_DONTWAIT);
    if (got <= 0) return got == 0 ? Fail(PeerClosed()) : Stalled("recv");
    std::copy_n(partial_.data(), held_, begin);
    std::byte* const end = begin + held_ + got;
    if (end < staging_.payload()) return Hold(begin, end);
    if (!checked_) {
      Header header;
      std::memcpy(&header, staging_.header(), sizeof(Header));
      if (header != expected) return Mismatch(header);
      checked_ = true;
    }
    size_t whole = end - staging_.payload();
    if (delivered_ + whole < expected.bytes) whole -= whole % Sink::kAlignment;
    if (whole != 0) sink.Take(delivered_, {staging_.payload(), whole});
    delivered_ += whole;
    return Hold(staging_.payload() + whole, end);
  }

  Progress Hold(const std::byte* begin, const std::byte* end) {
    held_ = end - begin;
    std::copy(begin, end, partial_.data());
    return Progress::kMoved;
  }

  Progress Stalled(const char* call) {
    const int error = errno;
    return error == EAGAIN || error == EINTR ? Progress::kBlocked : Fail(SystemError(call, error));
  }

  Fd socket_;
  Staging& staging_;
  size_t sent_ = 0;  // Of header and payload.
  bool checked_ = false;
  size_t delivered_ = 0;
  // The start of a header or of an element, until the rest comes.
  std::array<std::byte, sizeof(Header)> partial_{};
  size_t held_ = 0;
};

class TcpTransport final : public Transport {
 public:
  absl::StatusOr<std::unique_ptr<Link>> Open(Rank /*peer*/, Lane /*lane*/, Fd socket) override {
    const int on = 1;
    if (setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) != 0) {
      return absl::InternalError(SystemError("setsockopt(TCP_NODELAY)", errno).what);
    }
    return std::make_unique<TcpLink>(std::move(socket), *staging_);
  }

 private:
  std::unique_ptr<Staging> staging_ = std::make_unique_for_overwrite<Staging>();
};

}  // namespace

std::unique_ptr<Transport> MakeTcpTransport() { return std::make_unique<TcpTransport>(); }

}  // namespace muster::collectives
