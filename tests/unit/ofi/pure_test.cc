// The parts of the ofi transport that need no provider.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <set>
#include <vector>

#include "collectives/transport/ofi/awake_time.h"
#include "collectives/transport/ofi/locality.h"
#include "collectives/transport/ofi/wire.h"
#include "collectives/transport/transport.h"

namespace muster::collectives::ofi {
namespace {

using ::testing::ElementsAre;
using ::testing::SizeIs;

TEST(AwakeTime, LeavesASuspensionOut) {
  using std::chrono::milliseconds;
  AwakeTime waited;
  Clock::time_point now = Clock::now();
  EXPECT_EQ(waited.Read(now), milliseconds(0));
  EXPECT_EQ(waited.Read(now += milliseconds(10)), milliseconds(10));
  EXPECT_LT(waited.Read(now += std::chrono::hours(1)), milliseconds(50));
}

// NICs divided evenly, in order, among the nodes.
std::vector<int> Nics(int count, int nodes) {
  std::vector<int> of(count);
  for (int i = 0; i < count; ++i) of[i] = i * nodes / count;
  return of;
}

std::vector<int> ShareOf(int self, const std::vector<int>& nics, const std::vector<int>& ranks) {
  return ShareOut(nics, {.numa_nodes = ranks, .self = self});
}

TEST(ShareOutTest, UnboundRanksDivideAllNics) {
  EXPECT_THAT(ShareOf(5, Nics(32, 2), std::vector(8, kNoNumaNode)), ElementsAre(20, 21, 22, 23));
  EXPECT_THAT(ShareOf(2, Nics(16, 2), std::vector(3, kNoNumaNode)),
              ElementsAre(10, 11, 12, 13, 14, 15));
}

TEST(ShareOutTest, RanksBoundToSocketsInTurnDivideTheirOwnSocketsNics) {
  const std::vector ranks = {0, 1, 0, 1, 0, 1, 0, 1};
  EXPECT_THAT(ShareOf(2, Nics(32, 2), ranks), ElementsAre(4, 5, 6, 7));
  EXPECT_THAT(ShareOf(7, Nics(32, 2), ranks), ElementsAre(28, 29, 30, 31));
}

TEST(ShareOutTest, ALoneRankTakesEveryNicAndItsOwnSocketsFirst) {
  EXPECT_THAT(ShareOf(0, Nics(32, 2), {kNoNumaNode}), SizeIs(32));
  EXPECT_THAT(ShareOf(0, Nics(4, 2), {1}), ElementsAre(2, 3, 0, 1));
}

TEST(ShareOutTest, RanksThatOutnumberTheNicsStartAtDifferentOnes) {
  const std::vector ranks(96, kNoNumaNode);
  EXPECT_THAT(ShareOf(0, Nics(2, 1), ranks), ElementsAre(0, 1));
  EXPECT_THAT(ShareOf(1, Nics(2, 1), ranks), ElementsAre(1, 0));
}

TEST(ShareOutTest, EveryBindingUsesEveryNicAndGivesNoRankOneTwice) {
  constexpr int kBindings = 4;  // Unbound, the two nodes with NICs, and a node without.
  for (const int nics : {1, 2, 3, 5, 16, 32}) {
    for (int size = 1, layouts = kBindings; size <= 5; ++size, layouts *= kBindings) {
      for (int layout = 0; layout < layouts; ++layout) {
        std::vector<int> ranks;
        for (int digits = layout; std::ssize(ranks) < size; digits /= kBindings) {
          ranks.push_back((digits % kBindings) - 1);
        }
        std::set<int> used;
        for (int self = 0; self < size; ++self) {
          const std::vector<int> share = ShareOf(self, Nics(nics, 2), ranks);
          ASSERT_FALSE(share.empty());
          ASSERT_THAT(std::set(share.begin(), share.end()), SizeIs(share.size()));
          used.insert(share.begin(), share.end());
        }
        ASSERT_THAT(used, SizeIs(nics)) << testing::PrintToString(ranks);
      }
    }
  }
}

TEST(WireTest, PiecesCoverThePayloadAndFitTheirLimits) {
  for (const size_t paths : {1, 2, 3, 4, 5, 7, 32}) {
    for (size_t bytes = kEagerBytes + 1; bytes <= kMaxMessageBytes; bytes += 4093) {
      const std::vector<Piece> pieces = Cut(bytes, paths, bytes);
      ASSERT_LE(pieces.size(), kMostPieces);
      size_t next = 0;
      for (const Piece& piece : pieces) {
        ASSERT_EQ(piece.offset, next);
        ASSERT_EQ(piece.offset % Sink::kAlignment, 0);
        ASSERT_LE(piece.size, kLargestPiece);
        ASSERT_LT(piece.path, paths);
        next += piece.size;
      }
      ASSERT_EQ(next, bytes);
    }
  }
}

TEST(WireTest, ATagsNumberSurvivesWrappingAround) {
  for (const uint64_t least : {uint64_t{0}, (uint64_t{1} << 28) - 3, (uint64_t{5} << 32) - 1}) {
    for (const uint64_t ahead : {uint64_t{0}, uint64_t{3}, kWindow}) {
      const uint64_t tag = Tag::Of(0x3fffffff, least + ahead, 0);
      EXPECT_EQ(Tag::Number(tag, least), least + ahead);
      EXPECT_EQ(Tag::Mailbox(tag), 0x3fffffff);
    }
  }
}

}  // namespace
}  // namespace muster::collectives::ofi
