#include "proto/net/connection.h"

#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

namespace muster::net {
namespace {

constexpr size_t kReadBytes = size_t{64} << 10;
constexpr size_t kMaxQueuedBytes = size_t{256} << 20;

// DeadlineExceeded where TCP has given up on a peer that does not answer.
absl::Status StatusOf(int error) {
  const bool silence = error == ETIMEDOUT || error == EHOSTUNREACH || error == ENETUNREACH;
  return {silence ? absl::StatusCode::kDeadlineExceeded : absl::StatusCode::kUnavailable,
          ErrorText(error)};
}

struct alignas(cmsghdr) FileControl {
  char bytes[CMSG_SPACE(sizeof(int))] = {};
};

void Attach(msghdr& message, FileControl& control, int file) {
  message.msg_control = control.bytes;
  message.msg_controllen = sizeof(control.bytes);
  cmsghdr* header = CMSG_FIRSTHDR(&message);
  *header = {.cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  std::memcpy(CMSG_DATA(header), &file, sizeof(file));
}

// Returns the last descriptor in `message`, and closes any others, which would otherwise leak.
ForkClosedFd Detach(msghdr& message) {
  ForkClosedFd last;
  const cmsghdr* header = CMSG_FIRSTHDR(&message);
  if (header == nullptr || header->cmsg_type != SCM_RIGHTS) return last;
  for (size_t at = 0; CMSG_LEN(at) < header->cmsg_len; at += sizeof(int)) {
    int file = -1;
    std::memcpy(&file, CMSG_DATA(header) + at, sizeof(file));
    last = ForkClosedFd(file);
  }
  return last;
}

}  // namespace

Connection::Connection(Loop& loop, ForkClosedFd socket) : socket_(std::move(socket)) {
  watch_.emplace(loop, socket_.get());
}

Connection::~Connection() = default;

void Connection::Handle(FrameHandler on_frame, CloseHandler on_close) {
  if (!handlers_) AwaitInput();
  handlers_ = std::make_shared<Handlers>(Handlers{std::move(on_frame), std::move(on_close)});
}

void Connection::SkipPreambles() {
  preamble_written_ = proto::Preamble().size();
  decoder_.Feed(proto::Preamble());
}

ForkClosedFd Connection::Release() {
  watch_.reset();
  alive_.reset();
  return std::move(socket_);
}

void Connection::AwaitInput() {
  if (watch_) watch_->OnReadable([this] { Read(); });
}

void Connection::Read() {
  for (bool more = true; more;) {
    std::array<char, kReadBytes> buffer;
    iovec part{buffer.data(), exact_reads_ ? std::min(kReadBytes, decoder_.wanted()) : kReadBytes};
    FileControl control;
    msghdr message{.msg_iov = &part,
                   .msg_iovlen = 1,
                   .msg_control = control.bytes,
                   .msg_controllen = sizeof(control.bytes)};
    const ssize_t got = recvmsg(socket(), &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (got < 0 && (errno == EAGAIN || errno == EINTR)) break;
    if (got <= 0) {
      Close(got == 0 ? write_error_ : StatusOf(errno));
      return;
    }
    if (ForkClosedFd file = Detach(message)) received_file_ = std::move(file);
    decoder_.Feed({buffer.data(), static_cast<size_t>(got)});
    if (!Dispatch()) return;
    // Read only once per turn of the loop, so that a flood on one connection starves no other. An
    // exact read that was satisfied is the exception: the rest of its frame may be waiting.
    more = exact_reads_ && static_cast<size_t>(got) == part.iov_len && part.iov_len < kReadBytes;
  }
  AwaitInput();
}

bool Connection::Dispatch() {
  const std::weak_ptr alive = alive_;
  for (v1::Frame frame;;) {
    uint32_t stream = 0;
    const absl::StatusOr<bool> next = decoder_.Next(stream, frame);
    if (!next.ok()) Close(next.status());
    if (!next.ok() || !*next) return next.ok();
    const std::shared_ptr handlers = handlers_;
    handlers->on_frame(stream, frame);
    if (alive.expired()) return false;
  }
}

void Connection::Close(const absl::Status& why) {
  watch_.reset();
  outbox_.clear();
  const std::shared_ptr handlers = handlers_;
  handlers->on_close(absl::Status(why));
}

void Connection::Send(const v1::Frame& frame, uint32_t stream) {
  Queue(proto::Encode(frame), stream);
  Flush();
}

void Connection::SendWithFile(const v1::Frame& frame, std::shared_ptr<const ForkClosedFd> file) {
  Queue(proto::Encode(frame), 0);
  if (!outbox_.empty()) outbox_.back().file = std::move(file);
  Flush();
}

void Connection::Queue(proto::Payload payload, uint32_t stream) {
  if (!watch_ || !write_error_.ok()) return;
  queued_bytes_ += sizeof(Outgoing) + payload->size();
  outbox_.push_back({proto::EncodeHeader(payload->size(), stream), std::move(payload), nullptr});
  if (queued_bytes_ > kMaxQueuedBytes) {
    write_error_ = absl::ResourceExhaustedError("the peer has stopped reading");
    outbox_.clear();
    shutdown(socket(), SHUT_RDWR);
  }
}

void Connection::Flush() {
  if (!watch_ || awaiting_room_) return;
  while (write_error_.ok() && (!outbox_.empty() || preamble_written_ < proto::Preamble().size())) {
    if (WriteSome()) continue;
    awaiting_room_ = true;
    watch_->OnWritable([this] {
      awaiting_room_ = false;
      Flush();
    });
    return;
  }
}

bool Connection::WriteSome() {
  std::array<iovec, 64> parts;
  msghdr message{.msg_iov = parts.data()};
  size_t skip = front_written_;
  const auto add = [&](absl::string_view bytes) {
    if (!bytes.empty())
      parts[message.msg_iovlen++] = {const_cast<char*>(bytes.data()), bytes.size()};
  };
  const absl::string_view preamble = proto::Preamble().substr(preamble_written_);
  add(preamble);
  FileControl control;
  for (const Outgoing& frame : outbox_) {
    const bool first = &frame == &outbox_.front();
    if (message.msg_iovlen + 2 > parts.size() || (frame.file && !first)) break;
    if (frame.file) Attach(message, control, frame.file->get());
    const size_t in_header = std::min(skip, frame.header.size());
    add({frame.header.data() + in_header, frame.header.size() - in_header});
    add(absl::string_view(*frame.payload).substr(skip - in_header));
    skip = 0;
  }

  const ssize_t wrote = sendmsg(socket(), &message, MSG_DONTWAIT | MSG_NOSIGNAL);
  if (wrote < 0) {
    if (errno == EAGAIN || errno == EINTR) return false;
    write_error_ = StatusOf(errno);
    outbox_.clear();
    shutdown(socket(), SHUT_RD);
    return true;
  }
  const size_t of_preamble = std::min(preamble.size(), static_cast<size_t>(wrote));
  preamble_written_ += of_preamble;
  front_written_ += wrote - of_preamble;
  if (!outbox_.empty()) outbox_.front().file.reset();
  while (!outbox_.empty()) {
    const size_t payload = outbox_.front().payload->size();
    if (front_written_ < sizeof(proto::FrameHeader) + payload) break;
    front_written_ -= sizeof(proto::FrameHeader) + payload;
    queued_bytes_ -= sizeof(Outgoing) + payload;
    outbox_.pop_front();
  }
  return true;
}

}  // namespace muster::net
