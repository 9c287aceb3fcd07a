#include "proto/net/connection.h"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <thread>

#include "tests/unit/net/stepped_loop.h"

namespace muster::net {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using namespace std::chrono_literals;

v1::Frame FrameWithBytes(size_t count, char byte = 'x') {
  v1::Frame frame;
  frame.set_store_value(std::string(count, byte));
  return frame;
}

class ConnectionTest : public testing::Test {
 protected:
  SteppedLoop loop_;
  std::pair<ForkClosedFd, ForkClosedFd> sockets_ = SocketPair();
  TestPeer receiver_{loop_, std::move(sockets_.first)};
  ForkClosedFd& other_end_ = sockets_.second;
};

TEST_F(ConnectionTest, KeepsOrderAndStreamsThroughAFullSocket) {
  TestPeer sender(loop_, std::move(other_end_));
  receiver_->Trust();
  const auto frame = [](uint32_t i) { return FrameWithBytes(i % 50 == 0 ? 1 << 20 : i, char(i)); };
  for (uint32_t i = 0; i < 300; ++i) sender->Send(frame(i), i);
  EXPECT_FALSE(sender->flushed());
  for (uint32_t i = 0; i < 300; ++i) {
    const TestPeer::Received received = receiver_.Receive();
    ASSERT_EQ(received.stream, i);
    ASSERT_TRUE(received.frame.store_value() == frame(i).store_value()) << i;
  }
  EXPECT_TRUE(sender->flushed());
}

TEST_F(ConnectionTest, DeliversTheLastFramesBeforeAnOrderlyClose) {
  TestPeer sender(loop_, std::move(other_end_));
  sender.Send("go { }");
  sender.Close();
  EXPECT_EQ(receiver_.Next(), "go { }");
  EXPECT_TRUE(receiver_.AwaitClose().ok());
}

TEST_F(ConnectionTest, ReportsAFailedWriteOnlyAfterThePeersLastFrame) {
  TestPeer sender(loop_, std::move(other_end_));
  sender.Send("refusal { }");
  sender.Close();
  receiver_.Send("hello { }");
  EXPECT_EQ(receiver_.Next(), "refusal { }");
  EXPECT_TRUE(absl::IsUnavailable(receiver_.AwaitClose()));
}

TEST_F(ConnectionTest, RefusesALargeFrameFromAStranger) {
  TestPeer sender(loop_, std::move(other_end_));
  sender->Send(FrameWithBytes(proto::kMaxStrangerFrameBytes));
  EXPECT_THAT(receiver_.AwaitClose().ToString(), HasSubstr("over the limit"));
}

TEST_F(ConnectionTest, RecognisesAWebServer) {
  ASSERT_EQ(write(other_end_.get(), "HTTP/1.1 400", 12), 12);
  EXPECT_THAT(receiver_.AwaitClose().ToString(), HasSubstr("a web server"));
}

TEST_F(ConnectionTest, GivesUpOnAPeerThatDoesNotRead) {
  const proto::Payload payload = proto::Encode(FrameWithBytes(size_t{1} << 20));
  for (int i = 0; i < 257; ++i) receiver_->Queue(payload, 0);
  EXPECT_TRUE(absl::IsResourceExhausted(receiver_.AwaitClose()));
}

TEST_F(ConnectionTest, PassesADescriptor) {
  TestPeer sender(loop_, std::move(other_end_));
  auto [kept, passed] = SocketPair();
  sender->SendWithFile(FrameOf("go { }"), std::make_shared<ForkClosedFd>(std::move(passed)));
  const ForkClosedFd file = receiver_.Receive().file;
  EXPECT_EQ(fcntl(file.get(), F_GETFD), FD_CLOEXEC);
  ASSERT_EQ(write(file.get(), "x", 1), 1);
  char byte = 0;
  EXPECT_EQ(read(kept.get(), &byte, 1), 1);
  EXPECT_EQ(byte, 'x');
}

TEST_F(ConnectionTest, MayBeReleasedByItsHandlerWithoutLosingAByte) {
  auto connection = std::make_unique<Connection>(*loop_, std::move(other_end_));
  ForkClosedFd released;
  connection->set_exact_reads(true);
  connection->Handle(
      [&](uint32_t, v1::Frame&) {
        released = connection->Release();
        connection.reset();
      },
      [](const absl::Status& why) { ADD_FAILURE() << why; });
  receiver_.Send("ready { }");
  receiver_.Send("go { }");
  loop_.Until([&] { return static_cast<bool>(released); });
  TestPeer successor(loop_, std::move(released));
  successor->SkipPreambles();
  EXPECT_EQ(successor.Next(), "go { }");
}

TEST(Timer, CallsOnlyItsLatestWaitAndNothingOnceCancelledOrDestroyed) {
  SteppedLoop loop;
  std::vector<std::string> calls;
  const auto note = [&](const char* name) { return [&calls, name] { calls.emplace_back(name); }; };
  Timer replaced(*loop);
  Timer cancelled(*loop);
  replaced.After(0ms, note("replaced"));
  cancelled.After(0ms, note("cancelled"));
  Timer(*loop).After(0ms, note("destroyed"));
  cancelled.Cancel();
  replaced.After(20ms, note("latest"));
  loop.Until([&] { return !calls.empty(); });
  EXPECT_THAT(calls, ElementsAre("latest"));
}

TEST(Loop, ItsTimeStandsStillWhileItDoesNotRun) {
  SteppedLoop loop;
  Clock::duration asleep{0};
  const Resumption resumption(*loop, [&](Clock::duration time) { asleep += time; });
  const Clock::time_point start = Clock::now();
  bool fired = false;
  Timer timer(*loop);
  timer.After(500ms, [&] { fired = true; });
  std::this_thread::sleep_for(1s);
  loop.Until([&] { return fired; });
  EXPECT_GE(asleep, 900ms);
  EXPECT_GE(Clock::now() - start, 1400ms);
}

TEST(Endpoint, ReadsAndWritesEachFamily) {
  const auto of = [](const char* ip) { return Endpoint::FromIp(ip, 80).value_or(Endpoint()); };
  EXPECT_EQ(of("10.0.0.1").ToString(), "10.0.0.1:80");
  EXPECT_EQ(of("::ffff:10.0.0.1").ToString(), "10.0.0.1:80");
  EXPECT_EQ(of("FD00:0::1").ToString(), "[fd00::1]:80");
  EXPECT_TRUE(of("127.3.2.1").local() && of("::1").local());
  EXPECT_FALSE(of("10.0.0.1").local() || of("fd00::1").local() || Endpoint().local());
  EXPECT_FALSE(Endpoint::FromIp("n1", 80));
  EXPECT_FALSE(Endpoint::FromBytes("12345", 80));
  EXPECT_EQ(Endpoint::Unix("@name").value_or(Endpoint()).ToString(), "@name");
  EXPECT_FALSE(Endpoint::Unix(std::string(200, 'x')));
}

TEST(Listen, NamesWhoHasATakenPort) {
  const ForkClosedFd first = ListenTcp("127.0.0.1", {}).value();
  const uint16_t port = Endpoint::LocalOf(first.get()).port();
  EXPECT_TRUE(absl::IsAlreadyExists(ListenTcp("127.0.0.1", std::array{port}).status()));
  EXPECT_THAT(PortOwner(port), HasSubstr("pid " + std::to_string(getpid())));
}

TEST(ForkClosedFd, IsClosedInAForkedChildOnly) {
  const auto [socket, other] = SocketPair();
  const pid_t child = fork();
  if (child == 0) _exit(fcntl(socket.get(), F_GETFD) == -1 ? 0 : 1);
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  EXPECT_NE(fcntl(socket.get(), F_GETFD), -1);
}

}  // namespace
}  // namespace muster::net
