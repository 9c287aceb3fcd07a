// What is peculiar to EFA, on libfabric's own provider over the emulated device, with four NICs.
// Ranks of one number share endpoints across clusters, as a process's communicators do.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <future>
#include <list>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "collectives/transport/ofi/library.h"
#include "collectives/transport/ofi/ofi_transport.h"
#include "tests/efa_device/control.h"
#include "tests/unit/collectives/reference.h"
#include "tests/unit/collectives/suites.h"
#include "tests/unit/ofi/scoped_variable.h"

namespace muster::collectives {
namespace {

using efa_device::ReadCounters;
using std::chrono::milliseconds;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

constexpr size_t kMiB = 1 << 20;
constexpr Signature kLargeSum{Kind::kAllReduce, DataType::kInt64, Op::kSum, 0, 500'000};

// Changes one of the device's settings while it lives.
class DeviceSetting {
 public:
  DeviceSetting(const char* name, const std::string& value)
      : variable_(std::in_place, name, value) {
    efa_device_reload();
  }
  ~DeviceSetting() {
    variable_.reset();
    efa_device_reload();
  }

 private:
  std::optional<ScopedVariable> variable_;
};

class EfaTest : public testing::Test {
 protected:
  // The device has nothing in flight once it has delivered, or given up, all that it was given.
  static void AwaitQuiet() {
    EXPECT_TRUE(Eventually([] { return ReadCounters().bytes_in_flight == 0; }));
  }
  void TearDown() override { efa_device::Mend(); }
};

EngineOptions TwoHosts() { return OptionsFor({TransportKind::kOfi, ""}, {0, 1}); }

Call SendTo(Rank peer, const void* data, size_t bytes) {
  return {{.kind = Kind::kSend, .root = peer, .count = bytes}, data};
}
Call ReceiveFrom(Rank peer, void* data, size_t bytes) {
  return {{.kind = Kind::kRecv, .root = peer, .count = bytes}, nullptr, data};
}

// Rank 0 sends to rank 1; both stop at the first failure. Returns how each ended.
std::vector<absl::Status> Transfer(Cluster& cluster, const void* from, void* to, size_t bytes) {
  std::vector<absl::Status> ends(2);
  cluster.Run([&](Rank rank, Engine& engine) {
    ends[rank] = engine.Run(rank == 0 ? SendTo(1, from, bytes) : ReceiveFrom(0, to, bytes));
    if (!ends[rank].ok()) cluster.InterruptAll();
  });
  return ends;
}

const std::vector<absl::Status> kBothOk(2);

// Opens the link for transfers, and takes every path's first read out of the way.
void WarmUp(Cluster& cluster) {
  Bytes buffer(kMiB);
  ASSERT_EQ(Transfer(cluster, Bytes(kMiB).data(), buffer.data(), kMiB), kBothOk);
}

// Starts a send of rank 0 that rank 1 does not receive yet, and waits until it can go no further.
std::future<absl::Status> StartSend(Cluster& cluster, const Bytes& data) {
  Engine& sender = cluster.engine(0);
  auto result = std::async(std::launch::async,
                           [&] { return sender.Run(SendTo(1, data.data(), data.size())); });
  EXPECT_TRUE(Eventually([&] { return sender.ReadFlight().links.at(0).awaits_send; }));
  return result;
}

bool ReadsUserBuffers() { return (*ofi::LoadLibrary())->version >= FI_VERSION(1, 19); }

TEST_F(EfaTest, CrossesEveryProtocolBoundary) {
  const ScopedVariable rails("MUSTER_RAILS", "rdmap0s0,rdmap1s0,rdmap2s0");
  Cluster cluster(TwoHosts());
  for (const size_t boundary : {8 << 10, 64 << 10, 256 << 10, 384 << 10, 1 << 20, 3 << 20}) {
    for (const size_t count : {boundary - 1, boundary, boundary + 1}) {
      const Bytes sent = MakeInputs({.kind = Kind::kAllReduce, .count = count}, 1)[0];
      Bytes received(count);
      ASSERT_EQ(Transfer(cluster, sent.data(), received.data(), count), kBothOk);
      ASSERT_TRUE(sent == received) << count;
    }
  }
}

TEST_F(EfaTest, RanksThatAreThreadsOfOneProcessShareItsEndpoints) {
  const uint64_t before = ReadCounters().queue_pairs;
  Cluster cluster(OptionsFor({TransportKind::kOfi, ""}, {0, 0, 0}),
                  [](EngineOptions& options) { options.place.host = "one"; });
  ExpectLikeReference(cluster, kLargeSum);
  EXPECT_EQ(ReadCounters().queue_pairs, before + 4);
}

TEST_F(EfaTest, TheLastCommunicatorClosesTheEndpointsAndUnpinsAll) {
  const efa_device::Counters before = ReadCounters();
  {
    Cluster cluster(TwoHosts());
    ExpectLikeReference(cluster, kLargeSum);
    EXPECT_GT(ReadCounters().pinned_bytes, before.pinned_bytes);
  }
  EXPECT_TRUE(Eventually([&] { return ReadCounters().queue_pairs <= before.queue_pairs; }));
  EXPECT_TRUE(Eventually([&] { return ReadCounters().pinned_bytes <= before.pinned_bytes; }));
}

TEST_F(EfaTest, CallsRegisterNothing) {
  Cluster cluster(TwoHosts());
  ExpectLikeReference(cluster, kLargeSum);
  const efa_device::Counters before = ReadCounters();
  ExpectLikeReference(cluster, kLargeSum);
  EXPECT_EQ(ReadCounters().registrations, before.registrations);
  EXPECT_GT(ReadCounters().rdma_reads, before.rdma_reads);
}

TEST_F(EfaTest, RegistersReadOnlyPagesButNoUnmappedOnes) {
  constexpr size_t kBytes = 2 * kMiB;
  void* zeros = mmap(nullptr, kBytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  Bytes received(kBytes, std::byte{1});
  Cluster cluster(TwoHosts());
  EXPECT_EQ(cluster.engine(0).Register(zeros, kBytes), absl::OkStatus());
  EXPECT_EQ(Transfer(cluster, zeros, received.data(), kBytes), kBothOk);
  EXPECT_TRUE(received == Bytes(kBytes));
  EXPECT_EQ(cluster.engine(0).Deregister(zeros), absl::OkStatus());
  munmap(zeros, kBytes);
  EXPECT_TRUE(absl::IsInvalidArgument(cluster.engine(0).Register(zeros, kBytes)));
}

TEST_F(EfaTest, APeerReadsARegisteredBufferWhereItLies) {
  Cluster cluster(TwoHosts());
  WarmUp(cluster);
  Bytes sent(kMiB, std::byte{1});
  Bytes received(kMiB);
  ASSERT_TRUE(cluster.engine(0).Register(sent.data(), sent.size()).ok());
  std::future<absl::Status> send = StartSend(cluster, sent);
  // A program must not do this. Here the change shows whether the payload was copied.
  std::ranges::fill(sent, std::byte{2});
  EXPECT_TRUE(cluster.engine(1).Run(ReceiveFrom(0, received.data(), kMiB)).ok());
  EXPECT_TRUE(send.get().ok());
  EXPECT_TRUE(received == Bytes(kMiB, std::byte(ReadsUserBuffers() ? 2 : 1)));
}

TEST_F(EfaTest, TooLittleLockableMemoryRefusesARegistrationAndLeavesTheEngineUsable) {
  if (!ReadsUserBuffers()) GTEST_SKIP() << "this libfabric is never given a user's buffer";
  Cluster cluster(TwoHosts());
  WarmUp(cluster);
  const DeviceSetting limit("EFA_DEVICE_MEMLOCK",
                            std::to_string(ReadCounters().pinned_bytes + kMiB));
  Bytes buffer(kMiB);
  EXPECT_TRUE(absl::IsResourceExhausted(cluster.engine(0).Register(buffer.data(), buffer.size())));
  ExpectLikeReference(cluster, kLargeSum);
}

TEST_F(EfaTest, APeerNeverReadsWhatWasWrittenAfterItsSenderGaveUp) {
  for (const bool registered : {false, true}) {
    Cluster abandoned(TwoHosts());
    Cluster sibling(TwoHosts());
    WarmUp(abandoned);
    Bytes sent(kMiB, std::byte{1});
    if (registered) {
      ASSERT_TRUE(abandoned.engine(0).Register(sent.data(), sent.size()).ok());
    }
    std::future<absl::Status> send = StartSend(abandoned, sent);
    abandoned.engine(0).Interrupt();
    EXPECT_TRUE(absl::IsAborted(send.get()));

    // The user reuses the buffer, and another communicator all free staging memory.
    std::ranges::fill(sent, std::byte{2});
    Bytes other(32 * kMiB);
    ASSERT_EQ(
        Transfer(sibling, Bytes(other.size(), std::byte{3}).data(), other.data(), other.size()),
        kBothOk);
    Bytes received(kMiB);
    const bool ok = abandoned.engine(1).Run(ReceiveFrom(0, received.data(), kMiB)).ok();
    EXPECT_EQ(ok, !registered || !ReadsUserBuffers());
    EXPECT_TRUE(received == Bytes(kMiB, std::byte(ok ? 1 : 0)));
  }
}

TEST_F(EfaTest, AFailedCallReturnsWhileTheDeviceStillTriesAndItsBufferStaysUntouched) {
  Cluster cluster(TwoHosts());
  WarmUp(cluster);
  const Bytes sent(8 * kMiB, std::byte{1});
  Bytes received(sent.size());
  ASSERT_TRUE(cluster.engine(1).Register(received.data(), received.size()).ok());
  std::future<absl::Status> send = StartSend(cluster, sent);
  AwaitQuiet();
  efa_device::Cut();
  auto receive = std::async(std::launch::async, [&] {
    return cluster.engine(1).Run(ReceiveFrom(0, received.data(), received.size()));
  });
  EXPECT_TRUE(Eventually([] { return ReadCounters().bytes_in_flight >= 4 * kMiB; }));
  cluster.engine(1).Interrupt();
  EXPECT_TRUE(absl::IsAborted(receive.get()));
  EXPECT_GE(ReadCounters().bytes_in_flight, 4 * kMiB);

  efa_device::Mend();
  AwaitQuiet();
  EXPECT_TRUE(received == Bytes(sent.size()));
  cluster.engine(0).Interrupt();
  EXPECT_TRUE(absl::IsAborted(send.get()));
}

TEST_F(EfaTest, DestroyingDoesNotWaitForTheDeviceAndTheNextCommunicatorTakesOverTheEndpoints) {
  uint64_t queue_pairs = 0;
  {
    Cluster cluster(TwoHosts());
    WarmUp(cluster);
    queue_pairs = ReadCounters().queue_pairs;
    efa_device::Cut();
    const Bytes sent(8);
    std::future<absl::Status> send = StartSend(cluster, sent);
    cluster.InterruptAll();
    EXPECT_TRUE(absl::IsAborted(send.get()));
  }
  EXPECT_GT(ReadCounters().bytes_in_flight, 0);
  efa_device::Mend();
  Cluster next(TwoHosts());
  ExpectLikeReference(next, kLargeSum);
  EXPECT_EQ(ReadCounters().queue_pairs, queue_pairs);
}

// A message of eight packets makes libfabric 1.17 report eight errors for one operation.
TEST_F(EfaTest, ALostMessageFailsTheLinksToThatPeerAndNoOthers) {
  const DeviceSetting impatient("EFA_DEVICE_TIMEOUT_MS", "100");
  const ScopedVariable rails("MUSTER_RAILS", "rdmap0s0");
  Cluster with_another(TwoHosts(), [](EngineOptions& options) {
    if (options.self == 1) options.place.host = "another";
  });
  Cluster sibling(TwoHosts());
  Cluster failing(TwoHosts());
  for (Cluster* cluster : {&with_another, &sibling, &failing}) WarmUp(*cluster);
  AwaitQuiet();
  const Bytes sent(64 << 10);
  const auto expect_failure = [&](Engine& engine) {
    ASSERT_FALSE(engine.Run(SendTo(1, sent.data(), sent.size())).ok());
    const Fault& fault = *engine.fault();
    EXPECT_EQ(std::pair(fault.kind, fault.peer), std::pair(Fault::Kind::kLink, 1));
    EXPECT_THAT(fault.advice, AllOf(HasSubstr("stopped answering"), Not(HasSubstr("security"))));
  };
  efa_device::Cut();
  expect_failure(failing.engine(0));
  efa_device::Mend();

  ExpectLikeReference(with_another, kLargeSum);
  // The provider would never deliver the sibling's message, so the sibling must not wait for that.
  expect_failure(sibling.engine(0));
  Cluster later(TwoHosts());
  ExpectLikeReference(later, kLargeSum);
}

// The provider answers a peer's first packet with a handshake. libfabric 1.17 reports the failure
// of that handshake as an error of the whole endpoint.
TEST_F(EfaTest, AFailedHandshakeIsNoFaultOfThisRank) {
  const DeviceSetting impatient("EFA_DEVICE_TIMEOUT_MS", "100");
  Cluster cluster(TwoHosts());
  {
    const DeviceSetting far("EFA_DEVICE_LATENCY_US", "300000");
    Bytes buffer(8);
    ASSERT_EQ(Transfer(cluster, Bytes(8).data(), buffer.data(), buffer.size()), kBothOk);
    efa_device::Cut();
    AwaitQuiet();
  }
  // The attendant reads the event queue within two of its slowest rounds.
  std::this_thread::sleep_for(milliseconds(250));
  efa_device::Mend();
  ExpectLikeReference(cluster, {Kind::kAllReduce, DataType::kInt64, Op::kSum, 0, 5});
}

TEST_F(EfaTest, AFabricThatNeverAnsweredIsBlamedOnTheSecurityGroup) {
  const DeviceSetting impatient("EFA_DEVICE_TIMEOUT_MS", "100");
  efa_device::Cut();
  Cluster cluster(TwoHosts());
  cluster.Run([&](Rank rank, Engine& engine) {
    ASSERT_FALSE(engine.ConnectRing().ok());
    EXPECT_EQ(engine.fault()->kind, Fault::Kind::kLink);
    EXPECT_EQ(engine.fault()->peer, 1 - rank);
    EXPECT_THAT(engine.fault()->advice, HasSubstr("security group"));
  });
}

TEST_F(EfaTest, LatePeersThatHoldAllStagingMemoryHoldUpNoOtherCommunicator) {
  const Bytes sent(24 * kMiB, std::byte{1});
  std::list<Cluster> late;
  std::vector<std::future<absl::Status>> sends;
  for (int i = 0; i < 4; ++i) {
    WarmUp(late.emplace_back(TwoHosts()));
    sends.push_back(StartSend(late.back(), sent));
  }
  Cluster prompt(TwoHosts());
  ExpectLikeReference(prompt, kLargeSum);
  for (Cluster& cluster : late) {
    Bytes received(sent.size());
    EXPECT_TRUE(cluster.engine(1).Run(ReceiveFrom(0, received.data(), received.size())).ok());
    EXPECT_TRUE(received == sent);
  }
  for (std::future<absl::Status>& send : sends) EXPECT_TRUE(send.get().ok());
}

// A stalled call must look stalled, or it would never time out.
TEST_F(EfaTest, TheTrafficOfOneCommunicatorIsNoProgressOfAnother) {
  Cluster stalled(TwoHosts());
  Cluster busy(TwoHosts());
  WarmUp(stalled);
  AwaitQuiet();
  Engine& engine = stalled.engine(1);
  Bytes buffer(8);
  auto receive = std::async(
      std::launch::async, [&] { return engine.Run(ReceiveFrom(0, buffer.data(), buffer.size())); });
  EXPECT_TRUE(Eventually([&] { return engine.ReadFlight().links.at(0).awaits_recv; }));
  const uint64_t ticks = engine.ReadFlight().ticks;
  ExpectLikeReference(busy, kLargeSum);
  EXPECT_EQ(engine.ReadFlight().ticks, ticks);
  engine.Interrupt();
  EXPECT_TRUE(absl::IsAborted(receive.get()));
}

TEST_F(EfaTest, ALinkKeepsManyMessagesInFlight) {
  const DeviceSetting far("EFA_DEVICE_LATENCY_US", "200000");
  Cluster cluster(TwoHosts());
  uint64_t most = 0;
  std::jthread watcher([&most](const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::sleep_for(milliseconds(1))) {
      most = std::max(most, ReadCounters().bytes_in_flight);
    }
  });
  ExpectLikeReference(cluster, {Kind::kAllGather, DataType::kInt64, Op::kSum, 0, 2 * kMiB});
  watcher = {};
  EXPECT_GE(most, 16 * kMiB);  // Of the two ranks' 32.
}

std::string Refusal(const std::string& provider) {
  const absl::Status status = ProbeOfi(provider).status();
  EXPECT_TRUE(absl::IsUnavailable(status)) << status;
  return std::string(status.message()) + "; " + OfiAdvice(status);
}

TEST_F(EfaTest, SaysWhyItCannotStart) {
  EXPECT_THAT(Refusal("nonesuch"), AllOf(HasSubstr("provider nonesuch"), HasSubstr("fi_info")));
  const ScopedVariable rails("MUSTER_RAILS", "rdmap0s0,eth9");
  EXPECT_THAT(Refusal(""), AllOf(HasSubstr("names eth9"), HasSubstr("among rdmap0s0-rdm")));
}

}  // namespace
}  // namespace muster::collectives
