// What the root tells the ranks of each other.

#include "tests/unit/root/story.h"

namespace muster::root {
namespace {

TEST_F(Story, ARankBesideTheRootIsListedAtTheRootsAddress) {
  const std::string root{10, 0, 0, 9};
  const auto beside = Join(0, 3, [](v1::Hello& h) { h.set_address(std::string{127, 0, 1, 1}); });
  Join(1, 3);
  Join(2, 3, {}, "", root);
  EXPECT_EQ(TableOf(beside).host(0).address, root);
}

TEST_F(Story, TheRanksOfAHostAreToldTheCoresThatTheyHaveTogether) {
  const auto on = [](char mask, uint32_t quota = 0, uint64_t group = 0) {
    return [=](v1::Hello& hello) {
      hello.mutable_processors()->set_allowed(std::string(1, mask));
      hello.mutable_processors()->set_quota(quota);
      hello.mutable_processors()->set_quota_group(group);
    };
  };
  const std::vector<std::function<void(v1::Hello&)>> ranks = {
      on(0b0011),     on(0b0110),      // Affinity alone.
      on(0x7f, 2, 1), on(0x7f, 2, 1),  // One quota for both.
      on(0x7f, 2, 1), on(0x7f, 3, 2),  // A quota for each.
      on(0x7f),       nullptr};        // One rank does not tell.
  for (uint32_t rank = 0; rank < ranks.size(); ++rank) Join(rank, ranks.size(), ranks[rank]);
  std::vector<uint32_t> cores;
  for (const auto& host : TableOf(1).hosts) cores.push_back(host.cores);
  EXPECT_THAT(cores, testing::ElementsAre(3, 2, 5, 0));
}

// Rank 1 gives that edition, and rank 0 a later one.
auto PlacedWithEdition(uint32_t edition) {
  return [=](v1::Hello& hello) {
    hello.mutable_profile()->set_edition(hello.rank() == 1 ? edition : 7);
    if (hello.rank() == 0) hello.mutable_profile()->set_topology("spine.leaf");
  };
}

TEST_F(Story, TheTableHasTheLowestEditionAndTheTopology) {
  for (const uint32_t rank : {0, 1}) Join(rank, 2, PlacedWithEdition(1));
  EXPECT_EQ(TableOf(1).edition, 1);
  EXPECT_EQ(TableOf(1).host(0).topology, "spine.leaf");
}

TEST_F(Story, TheTableHasNoTopologyThatARankWouldNotFollow) {
  for (const uint32_t rank : {0, 1}) Join(rank, 2, PlacedWithEdition(0));
  EXPECT_EQ(TableOf(1).edition, 0);
  EXPECT_EQ(TableOf(1).host(0).topology, "");
}

TEST_F(Story, ALongRingOrderComesApartFromItsHash) {
  for (const uint32_t rank : {0, 1}) {
    Join(rank, 2, [](v1::Hello& hello) {
      v1::Setting& setting = *hello.mutable_profile()->add_agreed();
      setting.set_name("MUSTER_RING_ORDER");
      setting.set_value("sha256:0123");
    });
  }
  EXPECT_THAT(Ask(v1::Query::TABLE).message(), HasSubstr("MUSTER_RING_ORDER"));
  v1::Frame frame;
  for (const uint32_t rank : {1, 0}) frame.mutable_ring_order()->add_ranks(rank);
  Say(1, frame);
  EXPECT_EQ(Ask(v1::Query::TABLE).ring_order(), "1,0");
}

TEST_F(Story, ARootOfManyRanksAsksForMoreTimeForItsVerdicts) {
  const auto first = Join(0, 1'000'000);
  // A round of probes alone may take 5 us for each rank.
  EXPECT_GT(Heard(first, v1::Frame::kWelcome).welcome().verdict_ms(), 5'000 + 650);
}

TEST(Table, IsCompactAndSurvivesAnyLayout) {
  constexpr uint32_t kHosts = 1000;
  for (const bool interleaved : {false, true}) {
    proto::ClusterTable table{.rendezvous_id = 7};
    for (uint32_t host = 0; host < kHosts; ++host) {
      table.hosts.push_back({absl::StrCat("gpu-node-", host),
                             std::string(16, static_cast<char>(host)), static_cast<int32_t>(host)});
    }
    for (uint32_t rank = 0; rank < 8 * kHosts; ++rank) {
      table.host_of.push_back(interleaved ? rank % kHosts : rank / 8);
      table.ports.push_back(rank * 7919);
    }
    const std::string bytes = proto::EncodeTable(table);
    EXPECT_LE(bytes.size(), 8 * table.size());
    EXPECT_TRUE(proto::DecodeTable(bytes).value() == table);
    EXPECT_FALSE(proto::DecodeTable(bytes.substr(0, bytes.size() - 1)).ok());
  }
}

}  // namespace
}  // namespace muster::root
