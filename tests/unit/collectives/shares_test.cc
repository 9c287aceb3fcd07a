// Payloads that ranks of one host read where they lie: in an Allocation, or on a Board.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/stat.h>

#include <algorithm>
#include <fstream>
#include <memory>
#include <span>
#include <string>

#include "collectives/transport/shm/allocation.h"
#include "tests/unit/collectives/reference.h"
#include "tests/unit/collectives/suites.h"

namespace muster::collectives {
namespace {

using testing::HasSubstr;

// A call of this size always leaves its payloads in their shares.
constexpr size_t kLarge = size_t{8} << 20;

struct Free {
  void operator()(std::byte* memory) const {
    EXPECT_EQ(Allocation::Free(memory), absl::OkStatus());
  }
};
using Memory = std::unique_ptr<std::byte, Free>;

Memory Allocate(size_t bytes) { return Memory(Allocation::Make(bytes).value()); }

Memory Registered(Engine& engine, size_t bytes) {
  Memory memory = Allocate(bytes);
  EXPECT_EQ(engine.Register(memory.get(), bytes), absl::OkStatus());
  return memory;
}

// A peer maps an allocation read-only, and its owner does not.
int PeerMappings() {
  std::ifstream maps("/proc/self/maps");
  int found = 0;
  for (std::string line; std::getline(maps, line);) {
    if (line.ends_with("muster-buffer (deleted)") && line.find(" r--s ") != std::string::npos) {
      ++found;
    }
  }
  return found;
}

void Connect(Cluster& cluster) {
  cluster.Run([](Rank, Engine& engine) { EXPECT_TRUE(engine.ConnectRing().ok()); });
}

Call Broadcast(std::byte* data) {
  return {{.kind = Kind::kBroadcast, .count = kLarge}, data, data};
}

// Rank 2 keeps to ordinary memory. The buffers start at odd elements.
void ExpectLikeReferenceInShares(Cluster& cluster, const Signature& signature, bool in_place) {
  const std::vector<Bytes> inputs = MakeInputs(signature, cluster.size());
  const std::vector<Bytes> outputs = Reference(signature, inputs);
  cluster.Run([&](Rank rank, Engine& engine) {
    const Bytes& input = inputs[rank];
    const Bytes& output = outputs[rank];
    const size_t element = SizeOf(signature.type);
    Bytes ordinary(input.size() + output.size() + element);
    const Memory shared = rank == 2 ? nullptr : Registered(engine, ordinary.size());
    std::byte* send = (shared ? shared.get() : ordinary.data()) + element;
    std::byte* recv = send + input.size();
    if (in_place && !input.empty() && !output.empty()) {
      const size_t own = rank * signature.count * element;
      recv = send + (input.size() > output.size() ? own : 0);
      send += input.size() < output.size() ? own : 0;
    }
    std::copy_n(input.data(), input.size(), send);
    ASSERT_EQ(engine.Run({signature, send, recv}), absl::OkStatus());
    EXPECT_TRUE(std::ranges::equal(std::span(recv, output.size()), output))
        << Describe(signature) << " on rank " << rank << ", in place: " << in_place;
  });
}

TEST(SharesTest, EveryKindAndAlgorithmAmongRanksThatMixKindsOfBuffer) {
  for (const char* algorithm : {"auto", "ring", "rdh", "mesh", "hier"}) {
    SCOPED_TRACE(algorithm);
    EngineOptions options = OptionsFor({}, {0, 0, 0, 1});
    options.algorithm = algorithm;
    Cluster cluster(options);
    for (int i = 0; i < 2 * static_cast<int>(Kind::kBarrier); ++i) {
      const auto kind = static_cast<Kind>(i / 2);
      const size_t count = CountsWholeBuffer(kind) ? 150'001 : 40'001;
      ExpectLikeReferenceInShares(cluster, {kind, DataType::kInt64, Op::kSum, 0, count},
                                  i % 2 == 1);
    }
    EXPECT_GT(PeerMappings(), 0);
  }
  EXPECT_EQ(PeerMappings(), 0);
}

TEST(SharesTest, APeerKeepsOneMappingWhileAllocationsComeAndGo) {
  Cluster cluster(OptionsFor({}, {0, 0}));
  Connect(cluster);
  cluster.Run([](Rank rank, Engine& engine) {
    for (int turn = 1; turn <= 5; ++turn) {
      const Memory memory = Registered(engine, kLarge);
      if (rank == 0) std::fill_n(memory.get(), kLarge, static_cast<std::byte>(turn));
      ASSERT_EQ(engine.Run(Broadcast(memory.get())), absl::OkStatus());
      EXPECT_EQ(std::count(memory.get(), memory.get() + kLarge, static_cast<std::byte>(turn)),
                kLarge);
    }
  });
  EXPECT_EQ(PeerMappings(), 1);
}

TEST(SharesTest, FreeReturnsThePagesThatAPeerHasMapped) {
  Cluster cluster(OptionsFor({}, {0, 0}));
  Connect(cluster);
  Memory memory = Registered(cluster.engine(0), kLarge);
  std::fill_n(memory.get(), kLarge, std::byte{1});
  Bytes got(kLarge);
  cluster.Run([&](Rank rank, Engine& engine) {
    EXPECT_TRUE(engine.Run(Broadcast(rank == 0 ? memory.get() : got.data())).ok());
  });
  Fd copy;
  Allocation::Holding(memory.get())->WithFile([&](int file) { copy = Fd(dup(file)); });
  memory.reset();
  struct stat file{};
  ASSERT_EQ(fstat(copy.get(), &file), 0);
  EXPECT_EQ(PeerMappings(), 1);
  EXPECT_EQ(file.st_blocks, 0);
}

TEST(SharesTest, NothingIsSharedWithAPeerOfEdition0) {
  EngineOptions options = OptionsFor({}, {0, 0});
  options.edition = 0;
  Cluster cluster(options);
  Connect(cluster);
  ExpectLikeReferenceInShares(cluster, {.kind = Kind::kBroadcast, .count = kLarge}, false);
  EXPECT_EQ(PeerMappings(), 0);
}

TEST(SharesTest, AReceiverRefusesWhatAnInterruptedSenderHadShared) {
  Cluster cluster(OptionsFor({}, {0, 0}));
  Connect(cluster);
  Engine& root = cluster.engine(0);
  const Memory memory = Registered(root, kLarge);
  cluster.Run([&](Rank rank, Engine& engine) {
    if (rank == 0) {
      EXPECT_TRUE(absl::IsAborted(engine.Run(Broadcast(memory.get()))));
      return;
    }
    EXPECT_TRUE(Eventually([&] { return root.ReadFlight().links[0].awaits_send; }));
    root.Interrupt();
  });
  Bytes data(kLarge);
  EXPECT_THAT(cluster.engine(1).Run(Broadcast(data.data())).ToString(),
              HasSubstr("the peer gave up its call"));
}

TEST(SharesTest, CallsThatDifferTakeNothingFromAShare) {
  Cluster cluster(OptionsFor({}, {0, 0}));
  Connect(cluster);
  cluster.Run([&](Rank rank, Engine& engine) {
    const Memory memory = Registered(engine, kLarge);
    Call call = Broadcast(memory.get());
    if (rank == 0) std::fill_n(memory.get(), kLarge, std::byte{1});
    if (rank == 1) call.signature.type = DataType::kUint8;
    const absl::Status status = engine.Run(call);
    if (rank == 0) return;
    EXPECT_THAT(status.ToString(), HasSubstr("rank 0 called broadcast"));
    EXPECT_EQ(std::count(memory.get(), memory.get() + kLarge, std::byte{0}), kLarge);
    cluster.InterruptAll();
  });
}

// The root runs ahead of its readers, and leaves before the last of them has read anything.
TEST(BoardTest, ALateReaderGetsEveryPayloadAfterItsSenderHasGone) {
  constexpr size_t kBytes = 20'000;
  constexpr int kAhead = 7;
  EngineOptions options = OptionsFor({}, {0, 0, 0});
  options.algorithm = "mesh";
  Cluster cluster(options);
  Connect(cluster);
  const auto broadcast = [&](Rank rank, int first, int end) {
    for (int turn = first; turn < end; ++turn) {
      const Bytes expected(kBytes, static_cast<std::byte>(turn));
      Bytes data = rank == 0 ? expected : Bytes(kBytes);
      const Call call{{.kind = Kind::kBroadcast, .count = kBytes}, data.data(), data.data()};
      ASSERT_EQ(cluster.engine(rank).Run(call), absl::OkStatus());
      ASSERT_TRUE(data == expected) << turn;
    }
  };
  cluster.Run([&](Rank rank, Engine&) { broadcast(rank, 1, rank == 2 ? 100 : 100 + kAhead); });
  cluster.engine(0).Interrupt();
  cluster.Destroy(0);
  broadcast(2, 100, 100 + kAhead);
}

TEST(BoardTest, ASenderWaitsAtTheLinkOfTheReaderThatIsLate) {
  EngineOptions options = OptionsFor({}, {0, 0, 0});
  options.algorithm = "mesh";
  Cluster cluster(options);
  Connect(cluster);
  cluster.Run([&](Rank rank, Engine& engine) {
    Bytes data(20'000);
    const Call call{{.kind = Kind::kBroadcast, .count = data.size()}, data.data(), data.data()};
    for (int turn = 0; rank != 2 && turn < 100 && engine.Run(call).ok();) ++turn;
    if (rank != 2) return;
    const Engine& root = cluster.engine(0);
    EXPECT_TRUE(Eventually([&] { return root.ReadFlight().links[1].awaits_send; }));
    EXPECT_EQ(root.ReadFlight().links[1].peer, 2);
    EXPECT_FALSE(root.ReadFlight().links[0].awaits_send);
    cluster.InterruptAll();
  });
}

TEST(SharesTest, NamesAMistake) {
  EXPECT_THAT(Allocation::Make(0).status().ToString(), HasSubstr("bytes is 0"));
  EXPECT_THAT(Allocation::Make(SIZE_MAX).status().ToString(), HasSubstr("the host has"));
  Cluster cluster(OptionsFor({}, {0, 0}));
  const Memory memory = Allocate(100);
  EXPECT_THAT(Allocation::Free(memory.get() + 1).ToString(), HasSubstr("not of muster_mem_alloc"));
  EXPECT_THAT(cluster.engine(0).Register(memory.get() + 1, 100).ToString(),
              HasSubstr("reaches past"));
  EXPECT_EQ(cluster.engine(0).Register(memory.get() + 1, 99), absl::OkStatus());
}

}  // namespace
}  // namespace muster::collectives
