#include "proto/diagnosis/pace.h"

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <functional>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace muster::diagnosis {
namespace {

using namespace std::chrono_literals;  // NOLINT(google-build-using-namespace)
using std::chrono::microseconds;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::IsEmpty;

using Paces = std::vector<v1::Pace>;

// Simulates ranks that work and then meet in a call, and whose totals are read every 200 ms.
Paces Simulate(uint32_t ranks, microseconds duration,
               const std::function<microseconds(uint32_t rank, int step)>& work) {
  std::vector<PaceMeter> meters(ranks);
  std::vector<PaceMeter::Totals> totals(ranks);
  std::vector<microseconds> worked(ranks);
  microseconds now{};
  microseconds next_look{};
  for (int step = 0; now < duration; ++step) {
    for (uint32_t rank = 0; rank < ranks; ++rank) worked[rank] = work(rank, step);
    const microseconds length = std::ranges::max(worked) + 5us;
    const bool look = now + length >= next_look;
    while (next_look <= now + length) next_look += 200ms;
    for (uint32_t rank = 0; rank < ranks; ++rank) {
      totals[rank].elapsed = now + worked[rank];
      ++totals[rank].calls;
      if (look) meters[rank].Add(totals[rank]);
      totals[rank].waited += length - worked[rank];
    }
    now += length;
  }
  Paces paces;
  for (const PaceMeter& meter : meters) paces.push_back(meter.Read(std::vector<uint64_t>(64), 0));
  return paces;
}

v1::Pace Steady(uint32_t busy, uint32_t starved = 0, uint64_t role = 0) {
  v1::Pace pace;
  for (int window = 0; window < 12; ++window) {
    pace.add_busy(busy);
    if (starved > 0) pace.add_starved(starved);
  }
  pace.set_step_us(60'000);
  pace.set_role(role);
  return pace;
}

v1::Finding Judge(const Paces& paces) {
  std::vector<PaceGroup> groups(1);
  for (uint32_t rank = 0; rank < paces.size(); ++rank) groups[0].emplace_back(rank, &paces[rank]);
  return FindSlow(groups).value_or(v1::Finding());
}

std::string Named(const Paces& paces) { return Judge(paces).ranks(); }

// A meter that has seen `rate` calls in each of 12 seconds.
PaceMeter MeterAt(uint64_t rate) {
  PaceMeter meter;
  for (int second = 0; second <= 12; ++second) {
    meter.Add({.elapsed = second * 1s, .calls = second * rate});
  }
  return meter;
}

TEST(PaceMeter, ClosesAWindowAfterASecondAndTwoCalls) {
  PaceMeter meter;
  meter.Add({.elapsed = 5s, .waited = 1s, .calls = 10});
  meter.Add({.elapsed = 5999ms, .waited = 1s, .calls = 11});
  meter.Add({.elapsed = 6500ms, .waited = 1s, .calls = 11});
  EXPECT_THAT(meter.Read({}, 0).busy(), IsEmpty());
  meter.Add({.elapsed = 7s, .waited = 1500ms, .calls = 12});
  meter.Add({.elapsed = 7999ms, .waited = 1500ms, .calls = 50});
  EXPECT_THAT(meter.Read({}, 0).busy(), ElementsAre(750));
  EXPECT_THAT(meter.Read({}, 0).starved(), IsEmpty());
  meter.Add({.elapsed = 8s, .waited = 1600ms, .starved = 300ms, .calls = 51});
  EXPECT_THAT(meter.Read({}, 0).busy(), ElementsAre(750, 900));
  EXPECT_THAT(meter.Read({}, 0).starved(), ElementsAre(0, 300));
  EXPECT_EQ(meter.Read({}, 7).role(), 7);
  meter.Reset();
  EXPECT_THAT(meter.Read({}, 0).busy(), IsEmpty());
}

TEST(PaceMeter, KeepsTheLatestTwelveWindows) {
  PaceMeter meter = MeterAt(10);
  for (int i = 1; i <= 12; ++i) {
    meter.Add({.elapsed = 12s + i * 1s, .waited = i * 400ms, .calls = 120U + (10U * i)});
  }
  EXPECT_EQ(meter.Read({}, 0).busy_size(), 12);
  EXPECT_THAT(meter.Read({}, 0).busy(), Each(600));
}

TEST(PaceMeter, TakesTheStepFromTheSmallestPeriod) {
  const auto step = [](const std::vector<uint64_t>& signatures) {
    return MeterAt(100).Read(signatures, 0).step_us();
  };
  EXPECT_EQ(step({4, 4, 4, 4}), 10'000);
  EXPECT_EQ(step({2, 1, 1, 2, 1, 1, 2, 1}), 30'000);
  EXPECT_EQ(step({8, 9, 1, 2, 1, 2, 1, 2, 1, 2}), 20'000);
  EXPECT_EQ(step({1, 2, 3, 1, 2}), 0);
  EXPECT_EQ(step({1, 2, 3, 4, 5, 5, 5}), 0);
  EXPECT_EQ(step({1}), 0);
}

TEST(PaceMeter, GivesNoWindowsForATightLoopWithoutAStep) {
  std::vector<uint64_t> signatures(64);
  std::iota(signatures.begin(), signatures.end(), 0);
  EXPECT_THAT(MeterAt(100'000).Read(signatures, 0).busy(), IsEmpty());
  EXPECT_EQ(MeterAt(1000).Read(signatures, 0).busy_size(), 12);
}

TEST(FindSlow, NamesARankThatIsAFifthSlowerWithinTwentySeconds) {
  for (const uint32_t ranks : {2, 3, 8}) {
    const v1::Finding finding =
        Judge(Simulate(ranks, 16s, [](uint32_t rank, int) { return rank == 1 ? 60ms : 50ms; }));
    EXPECT_EQ(finding.cause(), "slow");
    EXPECT_EQ(finding.ranks(), "1");
    EXPECT_EQ(finding.detail(),
              "it works 10ms longer than its peers in each step of 60ms, and they wait for it");
  }
}

TEST(FindSlow, TellsASlowRankFromNoise) {
  for (unsigned seed = 0; seed < 100; ++seed) {
    std::mt19937 random(seed);
    std::uniform_int_distribution<int> work(40'000, 60'000);
    const uint32_t ranks = 2 + (seed % 7);
    EXPECT_EQ(Named(Simulate(ranks, 16s, [&](uint32_t, int) { return 1us * work(random); })), "")
        << seed;
    const auto one_slow = [&](uint32_t rank, int) {
      return 1us * work(random) + (rank == 0 ? 10ms : 0ms);
    };
    EXPECT_EQ(Named(Simulate(ranks, 16s, one_slow)), "0") << seed;
  }
}

TEST(FindSlow, NamesNobodyInHealthyJobs) {
  const auto changing = [](uint32_t rank, uint32_t step) {
    return step / 50 % 3 == rank ? 80ms : 50ms;
  };
  EXPECT_EQ(Named(Simulate(3, 20s, changing)), "");
  const auto checkpoint = [](uint32_t rank, int step) {
    return rank == 0 && step == 200 ? 30'000ms : 50ms;
  };
  EXPECT_EQ(Named(Simulate(3, 45s, checkpoint)), "");
  EXPECT_EQ(Named(Simulate(3, 16s, [](uint32_t rank, int) { return rank == 0 ? 90us : 9us; })), "");
  EXPECT_EQ(Named({Steady(900), Steady(900), Steady(100)}), "");
}

TEST(FindSlow, NeedsTenOfTwelveWindows) {
  Paces paces = {Steady(800), Steady(990)};
  paces[1].set_busy(0, 800);
  paces[1].set_busy(7, 800);
  EXPECT_EQ(Named(paces), "1");
  paces[1].set_busy(11, 800);
  EXPECT_EQ(Named(paces), "");
}

TEST(FindSlow, NeedsATwentiethOfTheTimeAndATenthOfThePeersWork) {
  EXPECT_EQ(Named({Steady(100), Steady(149)}), "");
  EXPECT_EQ(Named({Steady(100), Steady(150)}), "1");
  EXPECT_EQ(Named({Steady(900), Steady(989)}), "");
  EXPECT_EQ(Named({Steady(900), Steady(990)}), "1");
}

TEST(FindSlow, ComparesOnlyFullHistoriesOfOneRole) {
  EXPECT_EQ(Named({Steady(500, 0, 1), Steady(500, 0, 1), Steady(990, 0, 2)}), "");
  EXPECT_EQ(Named({Steady(500, 0, 1), Steady(700, 0, 1), Steady(990, 0, 2)}), "1");
  Paces paces = {Steady(500), Steady(990), v1::Pace()};
  paces[0].mutable_busy()->RemoveLast();
  EXPECT_EQ(Named(paces), "");
}

TEST(FindSlow, DiscountsExtraWaitingForAProcessor) {
  EXPECT_EQ(Named({Steady(990, 500), Steady(500), Steady(500)}), "");
  EXPECT_EQ(Named({Steady(990, 660), Steady(990, 660), Steady(660, 330), Steady(660, 330)}), "");
  EXPECT_EQ(Named({Steady(990, 300), Steady(800, 300), Steady(800, 300)}), "0");
  EXPECT_EQ(Named({Steady(800), Steady(800, 300), Steady(800, 300)}), "");
}

TEST(FindSlow, NamesAWholeHostAndSpeaksOfSecondsWithoutAStep) {
  Paces paces(17, Steady(800));
  std::fill_n(paces.begin() + 8, 8, Steady(950));
  paces[9] = Steady(1000);
  for (v1::Pace& pace : paces) pace.clear_step_us();
  EXPECT_EQ(Named(paces), "8-15");
  EXPECT_EQ(Judge(paces).detail(),
            "they work up to 200ms longer than their peers in each second, and the peers wait for "
            "them");
}

TEST(FindSlow, NamesOneRankInTheGroupsOfALargeJob) {
  const v1::Pace usual = Steady(800);
  const v1::Pace slow = Steady(990);
  constexpr uint32_t kRanks = 98'304;
  std::vector<PaceGroup> groups(8 + (kRanks / 8));
  for (uint32_t rank = 0; rank < kRanks; ++rank) {
    for (const uint32_t group : {rank % 8, 8 + (rank / 8)}) {
      groups[group].emplace_back(rank, rank == 70'001 ? &slow : &usual);
    }
  }
  EXPECT_EQ(FindSlow(groups).value_or(v1::Finding()).ranks(), "70001");
}

}  // namespace
}  // namespace muster::diagnosis
