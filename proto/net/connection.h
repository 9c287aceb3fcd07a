// Sends and receives frames over a stream socket, without ever blocking.
#pragma once

#include <functional>
#include <list>
#include <memory>
#include <optional>

#include "absl/status/status.h"
#include "proto/net/loop.h"
#include "proto/net/socket.h"
#include "proto/wire/framing.h"

namespace muster::net {

class Connection {
 public:
  using FrameHandler = std::function<void(uint32_t stream, v1::Frame& frame)>;
  // Called once, and no handler is called afterwards. `why` is OK if the peer closed in good order,
  // DeadlineExceeded if TCP gave up on the peer, Unavailable after a reset or another socket error,
  // ResourceExhausted if the peer has stopped reading, or the Decoder's error for bytes that are
  // not frames.
  using CloseHandler = std::function<void(const absl::Status& why)>;

  // The preamble goes out with the first frame, or at Flush.
  Connection(Loop& loop, ForkClosedFd socket);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  // Discards the queued bytes that the socket has not yet taken.
  ~Connection();

  // Sets the handlers, and starts reading. A later call, also from a handler, replaces them.
  void Handle(FrameHandler on_frame, CloseHandler on_close);

  // These three never block or call a handler. Queue only appends, so that one Flush or Send can
  // write many frames with one system call.
  void Send(const v1::Frame& frame, uint32_t stream = 0);
  void Queue(proto::Payload payload, uint32_t stream);
  void Flush();
  bool flushed() const { return outbox_.empty(); }

  // On a Unix socket, passes a descriptor with the frame.
  void SendWithFile(const v1::Frame& frame, std::shared_ptr<const ForkClosedFd> file);
  // The descriptor that was received last, if any.
  ForkClosedFd TakeFile() { return std::move(received_file_); }

  // Raises the size limit for incoming frames from kMaxStrangerFrameBytes to kMaxFrameBytes.
  void Trust() { decoder_.set_limit(proto::kMaxFrameBytes); }
  // With `exact`, reads stop at the end of each frame, so that Release leaves the socket's next
  // owner every later byte.
  void set_exact_reads(bool exact) { exact_reads_ = exact; }
  // For a socket from another Connection's Release, on which both preambles have already passed.
  void SkipPreambles();
  // Gives up the socket. After this the Connection may only be destroyed.
  ForkClosedFd Release();

  int socket() const { return socket_.get(); }

 private:
  struct Handlers {
    FrameHandler on_frame;
    CloseHandler on_close;
  };
  struct Outgoing {
    proto::FrameHeader header;
    proto::Payload payload;
    std::shared_ptr<const ForkClosedFd> file;
  };

  void AwaitInput();
  void Read();
  // Hands each complete frame to on_frame. False if that closed or destroyed the connection.
  bool Dispatch();
  void Close(const absl::Status& why);
  // Makes one sendmsg call. False if the socket is full.
  bool WriteSome();

  ForkClosedFd socket_;
  std::optional<Watch> watch_;
  std::shared_ptr<Handlers> handlers_;
  // A handler may destroy the connection. Dispatch notices that through a weak_ptr to this.
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();
  proto::Decoder decoder_;
  ForkClosedFd received_file_;
  bool exact_reads_ = false;

  std::list<Outgoing> outbox_;
  size_t preamble_written_ = 0;
  size_t front_written_ = 0;
  size_t queued_bytes_ = 0;
  bool awaiting_room_ = false;
  // Held back until the peer's last frames have been read, because they may say why it closed.
  absl::Status write_error_;
};

}  // namespace muster::net
