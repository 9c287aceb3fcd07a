// What holds of an engine whatever its transport, and the suites on shm and tcp.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/resource.h>

#include <array>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <new>
#include <random>

#include "tests/unit/collectives/reference.h"
#include "tests/unit/collectives/suites.h"

namespace {
thread_local size_t allocations = 0;  // NOLINT(*-avoid-non-const-global-variables)
}  // namespace

// NOLINTBEGIN(*-no-malloc,*-owning-memory,*-inconsistent-declaration-parameter-name)
[[gnu::noinline]] void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  ++allocations;
  return std::malloc(bytes);
}
[[gnu::noinline]] void* operator new(size_t bytes) {
  void* memory = operator new(bytes, std::nothrow);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, size_t /*bytes*/) noexcept {
  std::free(memory);
}
// NOLINTEND(*-no-malloc,*-owning-memory,*-inconsistent-declaration-parameter-name)

namespace muster::collectives {
namespace {

using testing::Each;
using testing::HasSubstr;

auto Media() { return testing::Values(Medium{TransportKind::kShm}, Medium{TransportKind::kTcp}); }
INSTANTIATE_TEST_SUITE_P(Host, TransportSuite, Media());
INSTANTIATE_TEST_SUITE_P(Host, CollectiveSuite, Media());

EngineOptions OneHost(int size) { return OptionsFor({}, std::vector<int32_t>(size)); }

Call Sum(std::vector<int32_t>& data) {
  return {{Kind::kAllReduce, DataType::kInt32, Op::kSum, 0, data.size()}, data.data(), data.data()};
}

TEST(EngineTest, NamesABadOption) {
  EngineOptions options = OneHost(2);
  options.algorithm = "tree";
  EXPECT_THAT(Engine::Create(options).status().ToString(), HasSubstr("MUSTER_ALGO is \"tree\""));
}

TEST(EngineTest, LargeCallsOnOneHost) {
  for (const int size : {2, 3}) {
    Cluster cluster(OneHost(size));
    for (const Kind kind : {Kind::kAllReduce, Kind::kBroadcast}) {
      ExpectLikeReference(cluster, {kind, DataType::kInt64, Op::kSum, 0, 1'100'001});
    }
    for (const Kind kind : {Kind::kReduceScatter, Kind::kAllGather, Kind::kAllToAll}) {
      ExpectLikeReference(cluster, {kind, DataType::kInt64, Op::kSum, 0, 550'001});
    }
  }
}

// Half types must not lose precision as the ranks grow in number.
void ExpectWithinAnUlp(Cluster& cluster, DataType type, Op op, double low, double high) {
  const Signature signature{Kind::kAllReduce, type, op, 0, 3000};
  std::mt19937 random(cluster.size());
  std::uniform_real_distribution<double> uniform(low, high);
  std::vector<Bytes> data(cluster.size(), Bytes(2 * signature.count));
  for (Bytes& input : data) {
    for (size_t i = 0; i < signature.count; ++i) StoreElement(type, uniform(random), input, i);
  }
  const Bytes exact = Reference(signature, data)[0];
  cluster.Run([&](Rank rank, Engine& engine) {
    EXPECT_TRUE(engine.Run({signature, data[rank].data(), data[rank].data()}).ok());
  });
  for (const Bytes& result : data) EXPECT_TRUE(result == data[0]);
  for (size_t i = 0; i < signature.count; ++i) {
    const double expected = LoadElement(type, exact, i);
    ASSERT_TRUE(std::isfinite(expected));
    const double ulp = std::ldexp(1, std::ilogb(expected) - (type == DataType::kFloat16 ? 10 : 7));
    ASSERT_NEAR(LoadElement(type, data[0], i), expected, ulp) << Describe(signature);
  }
}

TEST(EngineTest, HalfTypesRoundOnceAndTheirAveragesDoNotOverflow) {
  for (const auto& [algorithm, size] :
       {std::pair{"ring", 64}, {"rdh", 64}, {"hier", 64}, {"mesh", 13}}) {
    SCOPED_TRACE(algorithm);
    EngineOptions options = OneHost(size);
    for (Rank rank = 0; rank < size; ++rank) options.host_of[rank] = rank / 8;
    options.algorithm = algorithm;
    Cluster cluster(options);
    ExpectWithinAnUlp(cluster, DataType::kBfloat16, Op::kSum, 0, 1);
    ExpectWithinAnUlp(cluster, DataType::kBfloat16, Op::kAvg, 0x1.fcp127, 0x1.fep127);
    ExpectWithinAnUlp(cluster, DataType::kFloat16, Op::kAvg, 65000, 65504);
  }
}

TEST(EngineTest, RepeatedSmallCollectivesAllocateNothing) {
  Cluster cluster(OptionsFor({}, {0, 0, 1}));
  cluster.Run([](Rank, Engine& engine) {
    std::vector<int32_t> data(16);
    const std::array<Engine::Posted, 2> group = {{{&engine, Sum(data)}, {&engine, Call()}}};
    size_t before = 0;
    for (int i = 0; i < 200; ++i) {
      if (i == 1) before = allocations;
      ASSERT_TRUE(engine.Run(Sum(data)).ok() && Engine::RunGroup(group).ok());
    }
    EXPECT_EQ(allocations, before);
  });
}

TEST(EngineTest, AGroupOfSmallCallsIsFused) {
  Cluster cluster(OneHost(2));
  cluster.Run([](Rank rank, Engine& engine) {
    std::vector<std::vector<int32_t>> tensors(300);
    std::vector<Engine::Posted> calls;
    for (int i = 0; i < 300; ++i) {
      tensors[i].assign(i % 7, i * (rank + 1));
      calls.push_back({&engine, Sum(tensors[i])});
      if (i >= 280) calls.back().call.signature.kind = i < 290 ? Kind::kBroadcast : Kind::kReduce;
    }
    ASSERT_EQ(Engine::RunGroup(calls), absl::OkStatus());
    for (int i = 0; i < 300; ++i) {
      const int reduced = rank == 0 || i < 280 ? 3 * i : 2 * i;
      EXPECT_THAT(tensors[i], Each(i / 10 == 28 ? i : reduced)) << i;
    }
    const Flight flight = engine.ReadFlight();
    EXPECT_EQ(flight.sequence, 300);
    EXPECT_LE(flight.links.at(0).sent, 6);
  });
}

TEST(EngineTest, OneThreadRunsSeveralRanksInAGroup) {
  Cluster cluster(OneHost(3));
  std::vector<std::vector<int32_t>> data(3, std::vector<int32_t>(500'000, 2));
  std::vector<Engine::Posted> calls(3);
  for (Rank rank = 0; rank < 3; ++rank) calls[rank] = {&cluster.engine(rank), Sum(data[rank])};
  ASSERT_EQ(Engine::RunGroup(calls), absl::OkStatus());
  for (const auto& result : data) EXPECT_TRUE(result == std::vector<int32_t>(500'000, 6));

  cluster.engine(1).Interrupt();
  EXPECT_TRUE(absl::IsAborted(Engine::RunGroup(calls)));
  EXPECT_THAT(cluster.engine(0).Run({}).ToString(), HasSubstr("of the same group failed"));
}

TEST(EngineTest, AnUnpairedSendToOneselfRunsNothingAndFailsNoEngine) {
  Cluster cluster(OneHost(1));
  Engine& engine = cluster.engine(0);
  const std::array<Engine::Posted, 2> calls = {{{&engine, {}}, {&engine, {{.kind = Kind::kSend}}}}};
  EXPECT_TRUE(absl::IsFailedPrecondition(Engine::RunGroup(calls)));
  EXPECT_EQ(engine.ReadFlight().sequence, 0);
  EXPECT_TRUE(engine.Run({}).ok());
}

TEST(EngineTest, TheFlightRecordKeepsTheLastCallsOfCountZeroToo) {
  Cluster cluster(OneHost(64));
  for (Rank root = 0; root < 40; ++root) {
    ASSERT_TRUE(cluster.engine(0).Run({{.kind = Kind::kBroadcast, .root = root}}).ok());
  }
  const Flight flight = cluster.engine(0).ReadFlight();
  EXPECT_EQ(flight.sequence, 40);
  EXPECT_FALSE(flight.in_call);
  ASSERT_EQ(flight.recent.size(), 32);
  EXPECT_EQ(flight.recent.front().root, 8);
  EXPECT_EQ(flight.recent.back().root, 39);
}

// The error of rank 0 in a barrier that follows `first`.
std::string ErrorAfter(const std::function<void(Rank, Engine&)>& first) {
  Cluster cluster(OneHost(2));
  std::string error;
  cluster.Run([&](Rank rank, Engine& engine) {
    first(rank, engine);
    const absl::Status status = engine.Run({});
    if (rank != 0) return;
    error = status.ToString();
    cluster.InterruptAll();
  });
  return error;
}

TEST(EngineTest, ADifferenceThatMovedNoDataFailsTheNextCall) {
  EXPECT_THAT(ErrorAfter([](Rank rank, Engine& engine) {
                if (rank == 1) engine.Run({{.kind = Kind::kAllGather}}).IgnoreError();
              }),
              HasSubstr("rank 1 sent data of its call 2, barrier(), to this rank's call 1"));
  EXPECT_THAT(ErrorAfter([](Rank rank, Engine& engine) {
                engine.Run({{.kind = Kind::kBroadcast, .root = rank}}).IgnoreError();
              }),
              HasSubstr("differ in an earlier call"));
  EXPECT_THAT(ErrorAfter([](Rank rank, Engine& engine) {
                char byte = 0;
                const Signature own{.kind = Kind::kBroadcast, .root = rank, .count = 1};
                engine.Run({own, &byte, &byte}).IgnoreError();
              }),
              HasSubstr("broadcast(count=1, int8, root=1)"));
}

TEST(EngineTest, RanksThatChooseOtherAlgorithmsAreToldSo) {
  Cluster cluster(OneHost(2), [](EngineOptions& options) {
    options.algorithm = options.self == 0 ? "ring" : "mesh";
  });
  cluster.Run([](Rank, Engine& engine) {
    EXPECT_THAT(engine.Run({}).ToString(), HasSubstr("runs barrier() as"));
  });
}

// Shared memory has no name that a cleaner could unlink, or that a crash could leave behind.
TEST(EngineTest, SharedMemoryHasNoNameAndEndsWithTheEngine) {
  const auto mappings = [] {
    std::ifstream maps("/proc/self/maps");
    int rings = 0;
    for (std::string line; std::getline(maps, line);) {
      EXPECT_THAT(line, testing::Not(HasSubstr("/dev/shm")));
      if (line.ends_with("/memfd:muster (deleted)")) ++rings;
    }
    return rings;
  };
  const auto descriptors = [] {
    return std::ranges::distance(std::filesystem::directory_iterator("/proc/self/fd"));
  };
  const auto before = descriptors();
  {
    Cluster cluster(OneHost(2));
    cluster.Run([](Rank, Engine& engine) { EXPECT_TRUE(engine.ConnectRing().ok()); });
    EXPECT_EQ(mappings(), 4);
  }
  EXPECT_EQ(mappings(), 0);
  EXPECT_EQ(descriptors(), before);
}

TEST(EngineTest, SaysWhenDescriptorsRunOut) {
  Cluster cluster(OneHost(2),
                  [](EngineOptions& options) { options.request_link = [](Rank, Lane, bool) {}; });
  auto [here, there] = ConnectedSockets(TransportKind::kShm);
  Engine& engine = cluster.engine(0);
  engine.Adopt(1, kPointToPointLane, here.Release());
  rlimit usual{};
  ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &usual), 0);
  const rlimit none{0, usual.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &none), 0);
  const absl::Status status = engine.Run({{.kind = Kind::kSend, .root = 1}});
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &usual), 0);
  ASSERT_TRUE(absl::IsResourceExhausted(status));
  EXPECT_THAT(engine.fault()->advice, HasSubstr("ulimit -n"));
}

}  // namespace
}  // namespace muster::collectives
