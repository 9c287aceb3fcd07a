// Calls, rings, schedules, costs and kernels: all that needs no link.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>
#include <random>

#include "collectives/algorithms/cost_model.h"
#include "collectives/algorithms/schedule.h"
#include "collectives/topology/ring_graph.h"
#include "collectives/validation.h"
#include "tests/unit/collectives/reference.h"
#include "tests/unit/collectives/verifier.h"

namespace muster::collectives {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

RingGraph Graph(const std::vector<int32_t>& host_of, const std::vector<Rank>& order = {}) {
  return RingGraph::Build(host_of, order).value();
}

std::vector<Rank> Order(const RingGraph& graph, int channel) {
  return {graph.ring(channel).order().begin(), graph.ring(channel).order().end()};
}

TEST(CallTest, ReadsAsItWasCalled) {
  EXPECT_EQ(Describe({Kind::kAllReduce, DataType::kFloat32, Op::kSum, 0, 8}),
            "all_reduce(count=8, float32, sum)");
  EXPECT_EQ(Describe({Kind::kBroadcast, DataType::kInt8, Op::kSum, 2, 0}),
            "broadcast(count=0, int8, root=2)");
  EXPECT_EQ(Describe({}), "barrier()");
}

TEST(CallTest, NamesTheBadArgument) {
  std::array<char, 64> memory{};
  char* base = memory.data();
  const auto check = [](Kind kind, Rank root, uint64_t count, const void* send, void* recv) {
    return Validate({{kind, DataType::kInt32, Op::kSum, root, count}, send, recv}, 1, 4).ToString();
  };
  EXPECT_THAT(check(Kind::kReduce, 4, 1, base, base), HasSubstr("root must be a rank from 0 to 3"));
  EXPECT_THAT(check(Kind::kSend, -1, 1, base, nullptr), HasSubstr("peer must be"));
  EXPECT_THAT(check(Kind::kReduce, 1, 1, base, nullptr), HasSubstr("recv buffer is NULL"));
  EXPECT_THAT(check(Kind::kGather, 0, 1ULL << 60U, base, base), HasSubstr("overflows"));
  EXPECT_THAT(check(Kind::kAllReduce, 0, 2, base, base + 4), HasSubstr("overlap"));
  EXPECT_THAT(check(Kind::kAllGather, 0, 2, base, base), HasSubstr("send == recv + rank * count"));
  EXPECT_EQ(check(Kind::kAllGather, 0, 2, base + 8, base), "OK");
  EXPECT_EQ(check(Kind::kReduce, 0, 1, base, nullptr), "OK");
  EXPECT_EQ(check(Kind::kAllReduce, 0, 0, nullptr, nullptr), "OK");
}

TEST(RingGraphTest, ChannelsChainUnevenHostsThroughDifferentRanks) {
  const RingGraph graph = Graph({0, 1, 0, 2, 1, 0});
  ASSERT_EQ(graph.channels(), 3);
  EXPECT_THAT(Order(graph, 0), ElementsAre(0, 2, 5, 1, 4, 3));
  EXPECT_THAT(Order(graph, 1), ElementsAre(2, 5, 0, 4, 1, 3));
  EXPECT_THAT(Order(graph, 2), ElementsAre(5, 0, 2, 1, 4, 3));
  EXPECT_EQ(graph.ring(1).At(graph.ring(1).Find(2), -1), 3);
}

TEST(RingGraphTest, FollowsTheGivenOrderOrSaysWhatIsWrongWithIt) {
  const std::vector<int32_t> hosts = {0, 0, 1};
  EXPECT_THAT(Order(Graph(hosts, {2, 0, 1}), 0), ElementsAre(2, 0, 1));
  const auto error = [&](const std::vector<Rank>& order) {
    return RingGraph::Build(hosts, order).status().ToString();
  };
  EXPECT_THAT(error({0, 1}), HasSubstr("MUSTER_RING_ORDER lists 2 ranks, but there are 3"));
  EXPECT_THAT(error({0, 1, 1}), HasSubstr("rank 1 twice"));
  EXPECT_THAT(error({0, 1, 3}), HasSubstr("rank 3, but the last is 2"));
  EXPECT_FALSE(RingGraph::Build(std::array{0, 2, 2}, {}).ok());
}

TEST(RingGraphTest, RejectsLinksThatAreNotOneRing) {
  const auto error = [](const std::vector<Rank>& prev, const std::vector<Rank>& next) {
    return Ring::FromLinks(prev, next, 0).status().ToString();
  };
  EXPECT_THAT(error({1, 0, 3, 2}, {1, 0, 3, 2}), HasSubstr("closes after 2 of 4"));
  EXPECT_THAT(error({2, 0, 1}, {1, 2, 1}), HasSubstr("its prev is 0"));
  EXPECT_THAT(error({2, 0, 1}, {1, 2, -1}), HasSubstr("ends at rank 2"));
}

TEST(RingGraphTest, BuildsAMillionRanks) {
  std::vector<int32_t> hosts(1 << 20);
  for (size_t rank = 0; rank < hosts.size(); ++rank) hosts[rank] = static_cast<int32_t>(rank / 8);
  const RingGraph graph = Graph(hosts);
  ASSERT_EQ(graph.channels(), 8);
  EXPECT_EQ(graph.ring(3).order().back(), (1 << 20) - 6);
}

std::vector<Schedule> Schedules(const RingGraph& graph, ScheduleKey request, uint64_t in_place) {
  std::vector<Schedule> schedules;
  for (Rank rank = 0; rank < graph.size(); ++rank, in_place /= 2) {
    request.in_place = in_place % 2 == 1;
    schedules.push_back(MakeSchedule(graph, rank, request));
  }
  return schedules;
}

void VerifyAll(const RingGraph& graph, std::mt19937_64& random) {
  for (int i = 0; i < 8 * 4 * 2; ++i) {
    const ScheduleKey request{
        static_cast<Kind>(i / 8), static_cast<Algorithm>(i / 2 % 4), static_cast<Protocol>(i % 2),
        static_cast<int>(random() % graph.channels()), static_cast<Rank>(random() % graph.size())};
    if (!Offers(graph, request.kind, request.algorithm)) continue;
    // Each rank runs both ways, among peers that do either.
    const uint64_t some = random();
    for (const uint64_t in_place : {some, ~some}) {
      ASSERT_EQ(Verify(Schedules(graph, request, in_place), request.kind, request.root, in_place),
                absl::OkStatus())
          << Describe({.kind = request.kind, .root = request.root}) << " "
          << NameOf(request.algorithm) << " " << NameOf(request.protocol) << ", " << graph.size()
          << " ranks on " << graph.hosts() << " hosts";
    }
  }
}

TEST(ScheduleTest, EveryScheduleIsRightFor1To64Ranks) {
  for (int size = 1; size <= 64 && !HasFailure(); ++size) {
    std::mt19937_64 random(size);
    std::vector<Rank> order(size);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::shuffle(order, random);
    VerifyAll(Graph(std::vector<int32_t>(size), order), random);
    for (const int hosts : {2 + (size % 3), 1 + static_cast<int>(random() % size), size}) {
      std::vector<int32_t> host_of(size);
      for (Rank rank = 0; rank < size; ++rank) {
        host_of[order[rank]] = rank < 2 * hosts ? rank % hosts : static_cast<int>(random() % hosts);
      }
      VerifyAll(Graph(host_of), random);
    }
  }
}

TEST(ScheduleTest, TheVerifierCatchesBrokenSchedules) {
  const auto verdict = [](Algorithm algorithm, Protocol protocol, uint64_t in_place, auto spoil) {
    auto schedules = Schedules(Graph({0, 0, 0}), {Kind::kAllReduce, algorithm, protocol}, 0);
    spoil(schedules[0].steps);
    return Verify(schedules, Kind::kAllReduce, 0, in_place).ToString();
  };
  using Steps = std::vector<Step>;
  const auto ring = [&](auto spoil) {
    return verdict(Algorithm::kRing, Protocol::kPipelined, 0, spoil);
  };
  const auto one_shot = [&](uint64_t in_place, auto spoil) {
    return verdict(Algorithm::kMesh, Protocol::kEager, in_place, spoil);
  };
  EXPECT_THAT(ring([](Steps& s) { s.pop_back(); }), HasSubstr("waits forever"));
  EXPECT_THAT(ring([](Steps& s) { s[1].action = Action::kRecv; }), HasSubstr("wrong result"));
  EXPECT_THAT(ring([](Steps& s) { s[1].src.chunk = 0; }), HasSubstr("unlike chunks"));
  EXPECT_THAT(one_shot(0, [](Steps& s) { s[3].action = Action::kReduceRecv; }),
              HasSubstr("another order"));
  EXPECT_THAT(one_shot(0,
                       [](Steps& s) {
                         s.insert(s.begin() + 3, {.action = Action::kReduce, .dst = s[2].dst});
                       }),
              HasSubstr("twice"));
  EXPECT_THAT(one_shot(1, [](Steps&) {}), HasSubstr("in the same round"));
}

TEST(CostModelTest, TradesRoundsForBytesAsCallsGrow) {
  const auto choose = [](const RingGraph& graph, uint64_t count,
                         std::optional<Algorithm> fixed = {}) {
    return CostModel(graph, TransportKind::kShm, /*cores=*/4)
        .Cheapest({Kind::kAllReduce, DataType::kFloat32, Op::kSum, 0, count}, fixed);
  };
  const RingGraph one_host = Graph({0, 0, 0, 0});
  const RingGraph two_hosts = Graph({0, 0, 0, 0, 1, 1, 1, 1});
  EXPECT_EQ(choose(one_host, 2), (Choice{Algorithm::kMesh, Protocol::kEager}));
  EXPECT_EQ(choose(one_host, 1 << 24), (Choice{Algorithm::kRing, Protocol::kPipelined}));
  EXPECT_EQ(choose(two_hosts, 2), (Choice{Algorithm::kHier, Protocol::kEager}));
  EXPECT_EQ(choose(two_hosts, 1 << 24), (Choice{Algorithm::kHier, Protocol::kPipelined}));
  EXPECT_EQ(choose(two_hosts, 1 << 24, Algorithm::kRing),
            (Choice{Algorithm::kRing, Protocol::kPipelined, 4}));
}

TEST(CostModelTest, LargeCallsBetweenHostsAreHostAwareUnlessARankIsOfEdition0) {
  const RingGraph graph = Graph({0, 0, 0, 1, 1, 2, 2});
  const auto choose = [&](Kind kind, uint32_t edition) {
    return CostModel(graph, TransportKind::kShm, /*cores=*/4, nullptr, edition)
        .Cheapest({.kind = kind, .count = 1 << 24}, {})
        .algorithm;
  };
  for (const Kind kind : {Kind::kAllGather, Kind::kReduceScatter, Kind::kBroadcast}) {
    EXPECT_EQ(choose(kind, kEdition), Algorithm::kHier);
    EXPECT_EQ(choose(kind, 0), Algorithm::kRing);
  }
  EXPECT_EQ(choose(Kind::kAllToAll, kEdition), Algorithm::kHier);
  EXPECT_EQ(choose(Kind::kAllToAll, 0), Algorithm::kMesh);
}

TEST(CostModelTest, SparesCoresThatRanksShareButOnlyOnOneHost) {
  const Signature call{Kind::kAllReduce, DataType::kFloat32, Op::kSum, 0, 4096};
  const auto choose = [&](const RingGraph& graph, int cores) {
    return CostModel(graph, TransportKind::kShm, cores).Cheapest(call, {});
  };
  const Choice through_one_leader{Algorithm::kHier, Protocol::kEager};
  const RingGraph one_host = Graph({0, 0, 0, 0, 0, 0, 0, 0});
  EXPECT_EQ(choose(one_host, 2), through_one_leader);
  EXPECT_NE(choose(one_host, 8), through_one_leader);
  // Hosts may differ in their cores, and must still choose alike.
  const RingGraph two_hosts = Graph({0, 0, 0, 0, 1, 1, 1, 1});
  EXPECT_EQ(choose(two_hosts, 1), choose(two_hosts, 64));
}

}  // namespace
}  // namespace muster::collectives
