#include "daemon/relay/relay.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <array>
#include <list>

#include "tests/unit/net/stepped_loop.h"

namespace muster::relay {
namespace {

using net::ForkClosedFd;
using net::TestPeer;

constexpr char kDial[] = "relay_offer { state: DIAL }";
constexpr char kWait[] = "relay_offer { }";
constexpr char kOpen[] = "relay_offer { state: OPEN reached: \"root\" }";

// The test plays the ranks and the root. The first rank has stream 1, the next stream 2.
class RelayTest : public testing::Test {
 protected:
  TestPeer& NewRank(const net::Caller& caller = {.uid = 1}, const char* job = "train") {
    auto [ours, theirs] = net::SocketPair();
    v1::RelayRequest request;
    request.mutable_identity()->set_job(job);
    relay_.Serve(std::make_unique<net::Connection>(*loop_, std::move(theirs)), caller, request);
    return peers_.emplace_back(loop_, std::move(ours));
  }

  // Has `dialer` hand the relay a TCP connection, and returns the root's end of that.
  TestPeer& OpenTrunk(TestPeer& dialer) {
    const ForkClosedFd listener = net::ListenTcp("127.0.0.1", {}).value();
    const net::Endpoint address = net::Endpoint::LocalOf(listener.get());
    auto dialed = std::make_shared<ForkClosedFd>(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    EXPECT_EQ(connect(dialed->get(), address.address(), address.length()), 0);
    ForkClosedFd accepted;
    loop_.Until([&] {
      accepted = ForkClosedFd(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
      return static_cast<bool>(accepted);
    });
    TestPeer& root = peers_.emplace_back(loop_, std::move(accepted));
    root->SkipPreambles();
    EXPECT_EQ(dialer.Next(), kDial);
    dialer->SendWithFile(net::FrameOf(kOpen), dialed);
    EXPECT_EQ(dialer.Next(), kOpen);
    return root;
  }

  // The root's next frame but for heartbeats, as "STREAM: FRAME".
  static std::string NextAtRoot(TestPeer& root) {
    for (int i = 0; i < 60; ++i) {
      const TestPeer::Received next = root.Receive();
      if (next.frame.has_heartbeat()) continue;
      return std::to_string(next.stream) + ": " + net::TextOf(next.frame);
    }
    return "only heartbeats";
  }

  static void Join(TestPeer& rank, TestPeer& root, uint32_t stream) {
    rank.Send("hello { }");
    EXPECT_EQ(NextAtRoot(root), std::to_string(stream) + ": hello { relayed: true }");
    root.Send("welcome { }", stream);
    EXPECT_EQ(rank.Next(), "welcome { }");
  }

  net::SteppedLoop loop_;
  Relay relay_{*loop_};
  std::list<TestPeer> peers_;
};

TEST_F(RelayTest, OneRankDialsAndAllShareItsConnection) {
  TestPeer& first = NewRank();
  TestPeer& early = NewRank();
  EXPECT_EQ(early.Next(), kWait);
  TestPeer& root = OpenTrunk(first);
  EXPECT_EQ(early.Next(), kOpen);
  TestPeer& late = NewRank();
  EXPECT_EQ(late.Next(), kOpen);
  Join(late, root, 3);
  Join(first, root, 1);
  Join(early, root, 2);
}

TEST_F(RelayTest, AnotherUserKeyOrJobMustDialForItself) {
  OpenTrunk(NewRank());
  EXPECT_EQ(NewRank({.uid = 2}).Next(), kDial);
  EXPECT_EQ(NewRank({.key = "key", .uid = 1}).Next(), kDial);
  EXPECT_EQ(NewRank({.uid = 1}, "other").Next(), kDial);
  EXPECT_EQ(NewRank().Next(), kOpen);
}

TEST_F(RelayTest, ABroadcastReachesOnlyRanksThatTheRootHasWelcomed) {
  TestPeer& welcomed = NewRank();
  TestPeer& root = OpenTrunk(welcomed);
  TestPeer& outsider = NewRank();
  EXPECT_EQ(outsider.Next(), kOpen);
  Join(welcomed, root, 1);
  root.Send("go { }", proto::kAllStreams);
  root.Send("farewell { }", 99);
  root.Send("refusal { }", 2);
  EXPECT_EQ(welcomed.Next(), "go { }");
  EXPECT_EQ(outsider.Next(), "refusal { }");
}

TEST_F(RelayTest, TheTableArrivesAsOneSealedFileAndEndsTheJoin) {
  TestPeer& rank = NewRank();
  TestPeer& root = OpenTrunk(rank);
  Join(rank, root, 1);
  root.Send("table_chunk { total: 5 data: 'ta' }");
  root.Send("table_chunk { offset: 2 total: 5 data: 'ble' }");
  const TestPeer::Received table = rank.Receive();
  EXPECT_EQ(net::TextOf(table.frame), "table_chunk { total: 5 in_file: true }");
  std::array<char, 8> bytes{};
  EXPECT_EQ(pread(table.file.get(), bytes.data(), bytes.size(), 0), 5);
  EXPECT_STREQ(bytes.data(), "table");
  EXPECT_EQ(pwrite(table.file.get(), "x", 1, 0), -1);
  EXPECT_EQ(NewRank().Next(), kDial);
}

TEST_F(RelayTest, EchoesHeartbeatsAndTellsTheRootWhoseAreMissing) {
  TestPeer& live = NewRank();
  TestPeer& root = OpenTrunk(live);
  NewRank();
  // On a loaded machine the live rank's beat may be late too, so wait for a beat that shows it.
  bool silent_rank_was_listed = false;
  net::Timer timer(*loop_);
  net::Callback send_beat = [&] {
    live.Send("heartbeat { }");
    timer.After(std::chrono::milliseconds(100), send_beat);
  };
  send_beat();
  for (int i = 0; i < 30 && !silent_rank_was_listed; ++i) {
    const TestPeer::Received next = root.Receive();
    ASSERT_EQ(next.stream, 0) << "a rank's own heartbeat must not reach the root";
    silent_rank_was_listed = net::TextOf(next.frame) == "heartbeat { silent_streams: 2 }";
  }
  EXPECT_TRUE(silent_rank_was_listed);
  EXPECT_EQ(live.Next(), "heartbeat { }");
}

TEST_F(RelayTest, TellsTheRootOfAClosedStreamAndLeavesWithTheLastRank) {
  TestPeer& first = NewRank();
  TestPeer& root = OpenTrunk(first);
  TestPeer& unknown_to_root = NewRank();
  TestPeer& last = NewRank();
  EXPECT_EQ(last.Next(), kOpen);
  Join(first, root, 1);
  unknown_to_root.Close();
  first.Close();
  EXPECT_EQ(NextAtRoot(root), "1: stream_closed { }");
  Join(last, root, 3);
  last.Close();
  EXPECT_EQ(NextAtRoot(root), "3: stream_closed { }");
  EXPECT_TRUE(root.AwaitClose().ok());
}

TEST_F(RelayTest, AFailedDialIsToldToAllWhoWait) {
  TestPeer& dialer = NewRank();
  TestPeer& waiter = NewRank();
  EXPECT_EQ(waiter.Next(), kWait);
  dialer.Send("relay_offer { state: FAILED error: 'refused' }");
  EXPECT_EQ(waiter.Next(), "relay_offer { state: FAILED error: \"refused\" }");
  EXPECT_TRUE(waiter.AwaitClose().ok());
  EXPECT_EQ(NewRank().Next(), kDial);
}

TEST_F(RelayTest, RanksAreReleasedWhenTheirDialerOrTheirRootGoes) {
  TestPeer& dialer = NewRank();
  TestPeer& waiter = NewRank();
  dialer.Close();
  EXPECT_TRUE(waiter.AwaitClose().ok());

  TestPeer& rank = NewRank();
  OpenTrunk(rank).Close();
  EXPECT_TRUE(rank.AwaitClose().ok());
}

TEST_F(RelayTest, AnOfferWithoutASocketOpensNoTrunk) {
  TestPeer& dialer = NewRank();
  dialer.Send(kOpen);
  EXPECT_TRUE(dialer.AwaitClose().ok());
  EXPECT_EQ(NewRank().Next(), kDial);
}

}  // namespace
}  // namespace muster::relay
