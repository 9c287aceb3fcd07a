// Diagnosis of running communicators, from states that are written by hand.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "absl/strings/str_cat.h"
#include "collectives/call.h"
#include "proto/diagnosis/failure_log.h"
#include "proto/diagnosis/mismatch.h"
#include "proto/diagnosis/renumbering.h"
#include "proto/diagnosis/wait_graph.h"

namespace muster::diagnosis {
namespace {

using namespace std::chrono_literals;
using proto::Cause;
using proto::RankSet;
using testing::ElementsAre;
using Record = v1::CallRecord;

std::string Brief(const v1::Finding& finding) {
  return absl::StrCat(finding.cause(), " ", finding.ranks(), finding.consequence() ? " after" : "");
}

// A member that has entered `calls`, and with `stalled` waits in the last of them.
v1::CommunicatorState State(const std::vector<Record::Kind>& calls, bool stalled = false) {
  v1::CommunicatorState state;
  state.set_sequence(calls.size());
  for (const Record::Kind kind : calls) state.add_recent_calls()->set_kind(kind);
  if (stalled) {
    state.mutable_current_call()->set_kind(calls.empty() ? Record::CONNECT : calls.back());
    state.set_stalled_ms(3000);
  }
  return state;
}

// The engine's texts are what release 0.1.0 sends, and what it compares.
TEST(Call, ReadsAndWritesTheEnginesTexts) {
  for (int kind = Record::ALL_REDUCE; kind <= Record::SPLIT; ++kind) {
    for (uint32_t variant = 0; variant < 10 * 5 * 2 * 2; ++variant) {
      const Call call{static_cast<Record::Kind>(kind), variant % 10, variant / 10 % 5,
                      static_cast<int32_t>(variant / 50 % 2 * 7),
                      variant / 100 * (uint64_t{1} << 40)};
      if (call.kind == Record::BARRIER && variant != 0) continue;
      v1::CommunicatorState state;
      state.set_current(collectives::Describe(
          {static_cast<collectives::Kind>(kind), static_cast<collectives::DataType>(call.type),
           static_cast<collectives::Op>(call.op), call.root, call.count}));
      ASSERT_EQ(Describe(call), state.current());
      ASSERT_TRUE(CurrentCall(state) == call) << state.current();
    }
  }
}

TEST(Mismatch, ComparesRecordsWithTheTextsOfAnOlderRank) {
  CommunicatorView view(3);
  v1::CommunicatorState old;
  old.set_sequence(1);
  old.add_recent("barrier()");
  view.Record(0, old, true);
  view.Record(1, State({Record::BARRIER}), true);
  EXPECT_EQ(view.classes().size(), 1);
  EXPECT_FALSE(FindMismatch({}, view));
  view.Record(2, State({Record::GATHER}), true);
  EXPECT_EQ(Brief(FindMismatch({}, view).value().finding), "collective_mismatch 2");
}

TEST(Mismatch, ManyRanksFormFewClasses) {
  constexpr uint32_t kSize = 10'000;
  CommunicatorView view(kSize);
  for (uint32_t rank = 0; rank < kSize; ++rank) view.Record(rank, State({Record::BARRIER}), true);
  for (uint32_t rank = 0; rank < kSize; ++rank) {
    view.Record(rank, State({Record::BARRIER, rank == 77 ? Record::REDUCE : Record::GATHER}), true);
  }
  EXPECT_EQ(view.classes().size(), 2);
  const Mismatch mismatch = FindMismatch({}, view).value();
  EXPECT_EQ(Brief(mismatch.finding), "collective_mismatch 77");
  EXPECT_TRUE(mismatch.settled);
}

TEST(Mismatch, TheFirstToArriveAreNoMajority) {
  CommunicatorView view(7);
  for (const uint32_t rank : {5, 6}) view.Record(rank, State({Record::GATHER}), true);
  view.Record(0, State({Record::BARRIER}), true);
  EXPECT_EQ(FindMismatch({}, view).value().finding.confidence(), "unknown");
  for (const uint32_t rank : {1, 2, 3}) view.Record(rank, State({Record::BARRIER}), true);
  const v1::Finding finding = FindMismatch({}, view).value().finding;
  EXPECT_EQ(Brief(finding), "collective_mismatch 5-6");
  EXPECT_EQ(finding.confidence(), "observed");
}

TEST(Mismatch, LeavingCountsAsACallAndIsFinal) {
  CommunicatorView view(3);
  view.Record(2, State({}), false, Departure::kDestroyed);
  view.Record(2, State({}), true);
  view.Record(0, State({Record::BARRIER}), true);
  EXPECT_FALSE(FindMismatch({}, view).value().settled);
  view.Record(1, State({Record::BARRIER}), true);
  EXPECT_EQ(Brief(FindMismatch({}, view).value().finding), "collective_mismatch 2");
}

TEST(Mismatch, AMajorityThatLeavesIsRightUnlessItHasGivenUp) {
  CommunicatorView view(3);
  for (const uint32_t rank : {0, 2}) view.Record(rank, State({}), false, Departure::kDestroyed);
  view.Record(1, State({Record::BARRIER}), true);
  EXPECT_EQ(Brief(FindMismatch({}, view).value().finding), "collective_mismatch 1");
  EXPECT_EQ(Brief(FindMismatch({}, view, /*after_failure=*/true).value().finding),
            "collective_mismatch 0,2");
}

class Waiting : public testing::Test {
 protected:
  void Add(uint64_t id, uint32_t size, uint32_t rank, const v1::CommunicatorState& state) {
    views_.try_emplace(id, size).first->second.Record(rank, state, true);
  }
  void AddPair(uint64_t id, uint32_t waiting, uint32_t awaited) {
    Add(id, 2, waiting, State({Record::BARRIER}, true));
    Add(id, 2, awaited, State({}));
  }
  Stall Explain(uint64_t id) { return WaitGraph(roster_, views_).Explain(id); }

  Roster roster_;
  CommunicatorViews views_;
};

TEST_F(Waiting, StaysWithinACommunicatorThatWaitsForNoOther) {
  AddPair(10, 0, 1);
  AddPair(20, 2, 3);
  EXPECT_EQ(Brief(Explain(10).stragglers.value()), "straggler 1");
  EXPECT_EQ(Explain(10).involved.ToString(), "0-1");
  EXPECT_EQ(Brief(WaitGraph(roster_, views_).ExplainAll().stragglers.value()), "straggler 1,3");
}

TEST_F(Waiting, LeadsThroughAMemberThatWaitsElsewhere) {
  AddPair(10, 0, 1);
  AddPair(20, 1, 2);
  EXPECT_EQ(Brief(Explain(10).stragglers.value()), "straggler 2");
  EXPECT_EQ(Explain(10).involved.ToString(), "0-2");
  EXPECT_EQ(Explain(20).involved.ToString(), "1-2");
}

TEST_F(Waiting, ExcusesARankThatHasOnlyJustBeenReleased) {
  AddPair(10, 0, 1);
  AddPair(20, 2, 3);
  const WaitGraph graph(roster_, views_, {{1, Duration(100)}});
  EXPECT_EQ(Brief(graph.ExplainAll().stragglers.value()), "straggler 3");
  EXPECT_EQ(graph.ExplainAll().stragglers.value().confidence(), "observed");
  EXPECT_EQ(graph.Explain(10).stragglers.value().confidence(), "unknown");
}

TEST_F(Waiting, TakesNoLinkForDownWhileAMessageMayBeOnItsWay) {
  for (const uint32_t lane : {kCollectiveLane, kCollectiveLane + 1}) {
    v1::CommunicatorState receiver = State({Record::BARRIER}, true);
    v1::LinkState& in = *receiver.add_links();
    in.set_peer(1);
    in.set_lane(lane);
    in.set_awaits_recv(true);
    v1::CommunicatorState sender = State({Record::BARRIER});
    v1::LinkState& out = *sender.add_links();
    out.set_lane(lane);
    out.set_sent(1);
    CommunicatorView& view = views_.try_emplace(lane, 2).first->second;
    const auto probe = [&](Instant now) {
      view.Age(now);
      view.Record(0, receiver, true, Departure::kNone, now);
      view.Record(1, sender, true, Departure::kNone, now);
      return Explain(lane);
    };
    for (const Duration time : {0ms, 10ms}) {
      const Stall stall = probe(Instant(1h + time));
      EXPECT_FALSE(stall.link_down || stall.stragglers || stall.mutual_wait) << lane;
    }
    EXPECT_EQ(Brief(probe(Instant(1h + timeouts::kDelivery)).link_down.value()), "link_down 0-1");
  }
}

TEST_F(Waiting, StillLeadsThroughACommunicatorThatHasJustFailed) {
  AddPair(10, 0, 1);
  AddPair(20, 1, 2);
  views_.at(20).Fail();
  EXPECT_EQ(Brief(Explain(10).stragglers.value()), "straggler 2");
}

TEST_F(Waiting, NamesTheMembersThatAnswerAndHaveNotOpenedASubgroup) {
  for (const uint32_t rank : {0, 1, 2, 4}) Add(10, 5, rank, State({}));
  v1::CommunicatorState connecting = State({}, true);
  connecting.set_members("0-3");
  Add(20, 4, 0, connecting);
  EXPECT_EQ(Brief(Explain(20).stragglers.value()), "straggler 1-2");
  EXPECT_EQ(Explain(20).involved.ToString(), "0-3");
}

TEST(Crossing, WaitsForMembersThatCouldTipTheMajority) {
  static constexpr uint64_t kFirst = uint64_t{1} << 60;
  static constexpr uint64_t kSecond = uint64_t{2} << 60;
  const auto find = [](uint32_t in_first, uint64_t waited_ms) {
    v1::CommunicatorState waiting = State({Record::BARRIER}, /*stalled=*/true);
    waiting.set_stalled_ms(waited_ms);
    CommunicatorViews views;
    for (const uint64_t id : {kFirst, kSecond}) {
      CommunicatorView& view = views.try_emplace(id, 4).first->second;
      for (uint32_t rank = 0; rank < 4; ++rank) {
        view.Record(rank, (id == kFirst ? rank < in_first : rank == 3) ? waiting : State({}), true);
      }
    }
    return FindCrossing({}, views);
  };
  EXPECT_FALSE(find(1, 500));
  EXPECT_EQ(find(1, 3000).value().finding.confidence(), "unknown");
  const v1::Finding finding = find(3, 500).value().finding;
  EXPECT_EQ(Brief(finding), "collective_mismatch 3");
  EXPECT_THAT(CrossedCommunicators(finding), testing::UnorderedElementsAre(kFirst, kSecond));
}

TEST(ExpectedHosts, AreDroppedIfTheJoinedRanksDoNotFitThem) {
  // The host that is named for rank 3, after ranks 0 and 1 have joined from n1 and n2.
  const auto last = [](const char* list, bool misplaced = false) {
    ExpectedHosts expected(config::ParseHosts(list, 4).value());
    expected.OnJoined(0, "n1", "10.0.0.1", misplaced);
    expected.OnJoined(1, "n2", "10.0.0.2", false);
    EXPECT_EQ(expected.contradiction().empty(), !expected.HostOf(3).empty());
    return expected.HostOf(3);
  };
  EXPECT_EQ(last("10.0.0.[1-4]"), "10.0.0.4");
  EXPECT_EQ(last("10.9.0.[1-4]"), "10.9.0.4");
  EXPECT_EQ(last("n[1-4]-ib"), "n4-ib");
  EXPECT_EQ(last("10.0.0.[4,3,2,1]"), "");
  EXPECT_EQ(last("10.0.0.[1,7-9]"), "");
  EXPECT_EQ(last("10.9.0.[4,3,2,1]", /*misplaced=*/true), "");
  EXPECT_EQ(last("a:2,b:2"), "");
}

TEST(Renumbering, GivesTheFirstNumbersAfterAnyShrinks) {
  EXPECT_EQ(ListLaunchRanks("", {0, 2, 3, 4}), "0,2-4");
  EXPECT_EQ(ListLaunchRanks("0,2-4", {3, 1, 2}), "4,2-3");
  const auto said = [](const std::string& list) {
    v1::Profile profile;
    profile.add_noted()->set_name(std::string(kLaunchRanks));
    profile.mutable_noted(0)->set_value(list);
    v1::Finding finding = proto::MakeFinding(Cause::kExited, RankSet::Of({0}), "observed", "");
    AddLaunchRanks(profile, finding);
    return finding.evidence(0).text();
  };
  EXPECT_THAT(said("4,2-3"), testing::EndsWith("rank 0 began as rank 4"));
  std::vector<uint32_t> scattered;
  for (uint32_t rank = 0; rank < 4000; rank += 2) scattered.push_back(rank);
  EXPECT_THAT(said(ListLaunchRanks("", scattered)), testing::EndsWith("survivors of a shrink"));
}

class Failures : public testing::Test {
 protected:
  static Findings About(Cause cause, uint32_t rank) {
    return {proto::MakeFinding(cause, RankSet::Of({rank}), "observed", proto::InfoOf(cause).name)};
  }
  void FailChild(Cause cause) {
    log_.FailCommunicator(7, RankSet::Of({0, 1}), About(cause, 1), start_);
  }
  std::vector<std::string> Current(Duration after) {
    std::vector<std::string> briefs;
    for (const v1::Finding& finding : log_.Current(start_ + after))
      briefs.push_back(Brief(finding));
    return briefs;
  }

  const Instant start_;
  FailureLog log_;
};

TEST_F(Failures, AChildsFailureIsTheCauseOfItsMembersExit) {
  FailChild(Cause::kCollectiveMismatch);
  EXPECT_FALSE(log_.job_failed());
  log_.FailJob(About(Cause::kExited, 0), start_ + 1s);
  EXPECT_THAT(Current(1h), ElementsAre("collective_mismatch 1", "exited 0 after"));
}

TEST_F(Failures, ButNotOfAStrangersExit) {
  FailChild(Cause::kCollectiveMismatch);
  log_.FailJob(About(Cause::kExited, 5), start_ + 1s);
  EXPECT_THAT(Current(1s), ElementsAre("exited 5", "collective_mismatch 1"));
}

TEST_F(Failures, NorOfAnExitLongAfter) {
  FailChild(Cause::kCollectiveMismatch);
  log_.Close(7);
  log_.FailJob(About(Cause::kExited, 0), start_ + 1h);
  EXPECT_THAT(Current(1h), ElementsAre("exited 0"));
}

TEST_F(Failures, AChildThatWasAbortedAndDestroyedIsForgotten) {
  FailChild(Cause::kAborted);
  EXPECT_THAT(Current(1s), ElementsAre("aborted 1"));
  log_.Close(7);
  log_.End(start_ + 1s);
  EXPECT_FALSE(log_.job_failed());
  EXPECT_THAT(Current(1s), ElementsAre());
}

TEST_F(Failures, AJobThatEndsRightAfterAChildsFailureHasFailed) {
  FailChild(Cause::kStraggler);
  log_.Close(7);
  FailureLog survived = log_;
  survived.End(start_ + 1h);
  EXPECT_FALSE(survived.job_failed());
  log_.End(start_ + 1s);
  EXPECT_TRUE(log_.job_failed());
  EXPECT_THAT(Current(1h), ElementsAre("straggler 1"));
}

}  // namespace
}  // namespace muster::diagnosis
