// Lets a test of code on a net::Loop read from top to bottom.
#pragma once

#include <google/protobuf/text_format.h>
#include <sys/socket.h>

#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <thread>

#include "absl/strings/ascii.h"
#include "proto/net/connection.h"

namespace muster::net {

// A real loop that runs only inside Until. At all other times its thread is parked in a callback,
// so the test's thread may use whatever is built on the loop.
class SteppedLoop {
 public:
  SteppedLoop() : thread_([this] { RunParked(); }) { AwaitTurn(/*of_loop=*/false); }
  SteppedLoop(const SteppedLoop&) = delete;
  SteppedLoop& operator=(const SteppedLoop&) = delete;
  ~SteppedLoop() {
    loop_->Stop();
    GiveTurn(/*to_loop=*/true);
    thread_.join();
  }

  Loop& operator*() { return *loop_; }

  // Throws, which fails the test, if `condition` does not come to hold.
  template <typename Condition>
  void Until(Condition condition) {
    const Clock::time_point deadline = Clock::now() + std::chrono::seconds(40);
    while (!condition()) {
      if (Clock::now() > deadline) throw std::runtime_error("waited in vain");
      timer_.After(std::chrono::milliseconds(1), [this] { Park(); });
      GiveTurn(/*to_loop=*/true);
      AwaitTurn(/*of_loop=*/false);
    }
  }

 private:
  void RunParked() {
    loop_->Post([this] { Park(); });
    loop_->Run();
  }

  void Park() {
    GiveTurn(/*to_loop=*/false);
    AwaitTurn(/*of_loop=*/true);
  }

  void GiveTurn(bool to_loop) {
    const std::scoped_lock lock(mutex_);
    loops_turn_ = to_loop;
    turned_.notify_all();
  }

  void AwaitTurn(bool of_loop) {
    std::unique_lock lock(mutex_);
    turned_.wait(lock, [&] { return loops_turn_ == of_loop; });
  }

  const std::unique_ptr<Loop> loop_ = Loop::Create().value();
  Timer timer_{*loop_};
  std::mutex mutex_;
  std::condition_variable turned_;
  bool loops_turn_ = true;
  std::thread thread_;
};

// `text` is in protobuf's text format, such as "hello { rank: 1 }".
inline v1::Frame FrameOf(const std::string& text) {
  v1::Frame frame;
  if (!google::protobuf::TextFormat::ParseFromString(text, &frame)) throw std::logic_error(text);
  return frame;
}

// The inverse of FrameOf. ShortDebugString would add a marker in newer releases of protobuf.
inline std::string TextOf(const v1::Frame& frame) {
  google::protobuf::TextFormat::Printer printer;
  printer.SetSingleLineMode(true);
  std::string text;
  if (!printer.PrintToString(frame, &text)) throw std::logic_error("a frame cannot be printed");
  return std::string(absl::StripTrailingAsciiWhitespace(text));
}

inline std::pair<ForkClosedFd, ForkClosedFd> SocketPair() {
  int fds[2] = {-1, -1};
  socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds);
  return {ForkClosedFd(fds[0]), ForkClosedFd(fds[1])};
}

// The test's end of a connection. It keeps what arrives until the test asks for it.
class TestPeer {
 public:
  struct Received {
    uint32_t stream;
    v1::Frame frame;
    ForkClosedFd file;
  };

  TestPeer(SteppedLoop& loop, ForkClosedFd socket)
      : TestPeer(loop, std::make_unique<Connection>(*loop, std::move(socket))) {}

  TestPeer(SteppedLoop& loop, std::unique_ptr<Connection> connection)
      : loop_(loop), connection_(std::move(connection)) {
    connection_->Handle(
        [this](uint32_t stream, v1::Frame& frame) {
          inbox_.push_back({stream, frame, connection_->TakeFile()});
        },
        [this](const absl::Status& why) { closed_ = why; });
  }

  Connection* operator->() { return connection_.get(); }
  void Send(const std::string& text, uint32_t stream = 0) {
    connection_->Send(FrameOf(text), stream);
  }
  void Close() { connection_.reset(); }

  Received Receive() {
    loop_.Until([this] { return !inbox_.empty() || closed_; });
    if (inbox_.empty()) throw std::runtime_error("closed before the next frame");
    Received next = std::move(inbox_.front());
    inbox_.pop_front();
    return next;
  }

  // The next frame, in the form that FrameOf takes.
  std::string Next() { return TextOf(Receive().frame); }

  absl::Status AwaitClose() {
    loop_.Until([this] { return closed_.has_value(); });
    return closed_.value_or(absl::UnknownError(""));
  }

 private:
  SteppedLoop& loop_;
  std::unique_ptr<Connection> connection_;
  std::deque<Received> inbox_;
  std::optional<absl::Status> closed_;
};

}  // namespace muster::net
