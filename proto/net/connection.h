// Frames over a stream socket.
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
  // The last call. OK for an orderly close by the peer; Unavailable for a reset or another socket
  // error; the decoder's error for bytes that are not frames; ResourceExhausted for a peer that has
  // stopped reading.
  using CloseHandler = std::function<void(const absl::Status& why)>;

  // The preamble goes out with the first frame, or at Flush.
  Connection(Loop& loop, ForkClosedFd socket);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  // Drops what the socket has not yet taken.
  ~Connection();

  // May be called again, from a handler too. Nothing is read before the first call.
  void Handle(FrameHandler on_frame, CloseHandler on_close);

  // Neither blocks nor calls a handler. Queue leaves the writing to a later Flush or Send.
  void Send(const v1::Frame& frame, uint32_t stream = 0);
  void Queue(proto::Payload payload, uint32_t stream);
  void Flush();
  bool flushed() const { return outbox_.empty(); }

  // On a Unix socket, passes a descriptor with the frame.
  void SendWithFile(const v1::Frame& frame, std::shared_ptr<const ForkClosedFd> file);
  // The descriptor that came last, if any.
  ForkClosedFd TakeFile() { return std::move(received_file_); }

  // Raises the frame limit from a stranger's.
  void Trust() { decoder_.set_limit(proto::kMaxFrameBytes); }
  // Reads no byte past the frame in hand, so that Release loses none.
  void set_exact_reads(bool exact) { exact_reads_ = exact; }
  // For a socket that another connection has released: the preambles have passed.
  void SkipPreambles();
  // Gives up the socket; destroy the connection next.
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
  // False once the connection is closed or destroyed.
  bool Dispatch();
  void Close(const absl::Status& why);
  // False when the socket takes no more.
  bool WriteSome();

  ForkClosedFd socket_;
  std::optional<Watch> watch_;
  std::shared_ptr<Handlers> handlers_;
  // Expires with the connection, which a handler may destroy.
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();
  proto::Decoder decoder_;
  ForkClosedFd received_file_;
  bool exact_reads_ = false;

  std::list<Outgoing> outbox_;
  size_t preamble_written_ = 0;
  size_t front_written_ = 0;
  size_t queued_bytes_ = 0;
  bool awaiting_room_ = false;
  // Reported once the peer's last frames have been read.
  absl::Status write_error_;
};

}  // namespace muster::net
