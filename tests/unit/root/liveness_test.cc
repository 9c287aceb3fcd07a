// How the root watches ranks and links, and when it takes one for lost.

#include "tests/unit/root/story.h"

namespace muster::root {
namespace {

TEST_F(Story, LosingARelayCostsNoRank) {
  const auto relayed = Join(0, 3, [](v1::Hello& h) { h.set_relayed(true); });
  const auto direct = Join(1, 3);
  On(event::Disconnected{relayed, Closure::kClosed});
  Advance(5s);
  EXPECT_EQ(Outcome(direct), "");
  const auto back = Join(0, 3, [&](v1::Hello& h) { h.set_incarnation(relayed); });
  On(event::Disconnected{direct, Closure::kClosed});
  Advance(100ms);
  EXPECT_EQ(Outcome(back), "exited 1 observed");
}

TEST_F(Story, OnlyTheSuspectsDaemonsAreAskedAndTheirWordRefinesTheCause) {
  const auto asker = Join(0, 8);
  Join(1, 8);
  v1::Frame frame;
  frame.mutable_expected_hosts()->set_hosts("n[0-3]:2");
  Say(asker, frame);
  Ask(v1::Query::REPORT);
  const v1::Inquiry inquiry = Heard(asker, v1::Frame::kInquiry).inquiry();
  ASSERT_EQ(inquiry.targets_size(), 3);
  EXPECT_EQ(inquiry.targets(0).host() + ":" + inquiry.targets(0).ranks(), "n1:2-3");

  frame.mutable_testimonies()->set_id(inquiry.id());
  v1::Testimony& n1 = *frame.mutable_testimonies()->add_testimonies();
  n1.set_host("n1");
  n1.add_sightings()->set_rank(2);
  v1::Testimony& n2 = *frame.mutable_testimonies()->add_testimonies();
  n2.set_host("n2");
  n2.set_error("no reply");
  n2.set_silent(true);
  Say(asker, frame);
  std::vector<std::string> findings;
  for (const v1::Finding& finding : answer_.reports(0).findings())
    findings.push_back(Brief(finding));
  EXPECT_THAT(findings,
              testing::ElementsAre("not_joining 2 observed", "host_silent 4-5 likely",
                                   "not_started 3 likely", "never_connected 6-7 observed"));
}

TEST_F(Story, ADaemonIsAskedAtThePortThatItsRankLearntAfterTheHello) {
  const auto asker = Join(0, 2);
  v1::Frame frame;
  frame.mutable_checked_in()->set_port(29701);
  Say(asker, frame);
  Ask(v1::Query::REPORT);
  const v1::Inquiry inquiry = Heard(asker, v1::Frame::kInquiry).inquiry();
  ASSERT_EQ(inquiry.targets_size(), 1);
  EXPECT_EQ(inquiry.targets(0).port(), 29701);
}

TEST_F(Story, AHealthyJobIsSentOnlyAProbeEveryTenSeconds) {
  Form(4);
  ASSERT_TRUE(Heard(1, v1::Frame::kGo).has_go());
  heard_.clear();
  Advance(60s);
  EXPECT_EQ(heard_[1].size(), 5);
  EXPECT_TRUE(std::ranges::all_of(heard_[1], &v1::Frame::has_probe));
  EXPECT_EQ(log_.find("stuck"), std::string::npos);
}

TEST_F(Story, AConnectionThatTimesOutIsNoExitButAJobWithNoneLeftEnds) {
  Form(2);
  On(event::Disconnected{2, Closure::kTimedOut});
  Advance(5s);
  EXPECT_EQ(Outcome(1), "");
  On(event::Disconnected{1, Closure::kTimedOut});
  Advance(61s);
  EXPECT_EQ(root_.Count(Job::Phase::kRunning), 0);
  EXPECT_EQ(Brief(Ask(v1::Query::REPORT).reports(0).findings(0)), "silent 0-1 likely");
}

TEST_F(Story, ARootThatHearsNoneOfSeveralHostsNamesNobodyWithConfidence) {
  Form(4);
  now_ += 10s;
  Ask(v1::Query::REPORT);
  now_ += 1s;
  On(event::Woken{});
  EXPECT_EQ(Brief(answer_.reports(0).findings(0)), "silent 0-3 unknown");
  EXPECT_THAT(answer_.reports(0).not_checked(), testing::Contains(HasSubstr("job is suspended")));
}

// Eight ranks whose heartbeats are out of step: ranks 2 and 3 are the first to become silent.
class StaggeredHosts : public Story {
 protected:
  void Beat(const diagnosis::Ranks& ranks) {
    v1::Frame frame;
    frame.mutable_heartbeat();
    for (const uint32_t rank : ranks) Say(rank + 1, frame);
  }

  // What a query says of silence, if only `reachable` are heard after the last heartbeats.
  std::string Silence(const diagnosis::Ranks& reachable) {
    Beat({2, 3});
    now_ += 900ms;
    Beat({0, 1, 4, 5, 6, 7});
    now_ += 1100ms;
    Beat(reachable);
    answer_.Clear();
    Ask(v1::Query::REPORT);
    v1::Frame frame;
    frame.mutable_progress();
    for (const uint32_t rank : reachable) Say(rank + 1, frame);
    frame.mutable_testimonies()->set_id(1);
    now_ += 300ms;
    On(event::Woken{});
    Say(1, frame);
    for (const v1::Finding& finding : answer_.reports(0).findings()) {
      if (finding.cause() == "silent") return Brief(finding);
    }
    return "";
  }
};

TEST_F(StaggeredHosts, TheFirstOfManyLostHostsIsNotNamedWithConfidence) {
  Form(8);
  EXPECT_EQ(Silence({0, 1}), "silent 2-3 unknown");
}

TEST_F(StaggeredHosts, TheFirstOfManyLostHostsIsDoubtedDuringInitToo) {
  for (uint32_t rank = 0; rank < 8; ++rank) Join(rank, 9);
  EXPECT_EQ(Silence({0, 1}), "silent 2-3 unknown");
}

TEST_F(StaggeredHosts, ADeputyDoesNotCountLostRanksTowardsItsMajority) {
  for (uint32_t rank = 0; rank < 8; ++rank) {
    Join(rank, 8, [&](v1::Hello& hello) {
      hello.mutable_lost_root();
      hello.set_phase(v1::Hello::RUNNING);
      hello.set_holds_root(rank == 0);
      hello.set_host(rank < 2 ? "n0" : "n1");
    });
  }
  EXPECT_EQ(Silence({0, 1}), "silent 2-3 unknown");
}

TEST_F(StaggeredHosts, TheOnlyLostHostIsNamedWithConfidence) {
  Form(8);
  EXPECT_EQ(Silence({0, 1, 4, 5, 6, 7}), "silent 2-3 likely");
}

TEST_F(Story, ALinkThatBreaksAsTheRootIsCutOffBlamesNobodyWithConfidence) {
  for (uint32_t rank = 0; rank < 6; ++rank) Join(rank, 6);
  v1::Frame frame;
  frame.mutable_trouble()->set_kind(v1::Trouble::MISMATCH);
  frame.mutable_trouble()->set_communicator(TableOf(1).rendezvous_id);
  *frame.mutable_trouble()->mutable_finding() =
      proto::MakeFinding(proto::Cause::kLinkDown, proto::RankSet::Of({1, 2}), "likely", "");
  now_ += 100ms;
  Say(2, frame);
  frame.mutable_progress();
  for (int i = 0; i < 20; ++i, now_ += 100ms) {
    for (const ConnectionId id : {1, 2}) Say(id, frame);
    On(event::Woken{});
  }
  EXPECT_EQ(Outcome(1), "silent 2 unknown");
}

TEST_F(Story, AResetIsNoExitOfARunningRankUntilAnotherHasDied) {
  Form(4);
  On(event::Disconnected{2, Closure::kReset});
  Advance(30s);
  EXPECT_EQ(Outcome(1), "");
  On(event::Disconnected{3, Closure::kClosed});
  Advance(1s);
  EXPECT_EQ(Outcome(1), "exited 1 likely");
  EXPECT_EQ(Brief(Ask(v1::Query::REPORT).reports(0).findings(0)), "exited 2 observed");
}

TEST_F(Story, AResetIsAnExitOfAJoiningRankOnlyIfThatWasRunning) {
  const auto first = Join(0, 4);
  const auto suspended = Join(1, 4);
  const auto running = Join(2, 4);
  now_ += 3s;
  On(event::Disconnected{suspended, Closure::kReset});
  Advance(5s);
  EXPECT_EQ(Outcome(first), "");
  On(event::Disconnected{running, Closure::kReset});
  Advance(2s);
  EXPECT_EQ(Outcome(first), "exited 2 likely");
}

TEST_F(Story, ALinkThatBreaksDuringInitIsNotBlamedIfItsOtherEndHasDied) {
  for (const uint32_t rank : {0, 1, 2}) Join(rank, 3);
  v1::Frame frame;
  frame.mutable_trouble()->set_kind(v1::Trouble::MISMATCH);
  frame.mutable_trouble()->set_communicator(TableOf(1).rendezvous_id);
  *frame.mutable_trouble()->mutable_finding() =
      proto::MakeFinding(proto::Cause::kLinkDown, proto::RankSet::Of({1, 2}), "likely", "");
  Say(2, frame);
  On(event::Disconnected{3, Closure::kClosed});
  Advance(1s);
  EXPECT_EQ(Outcome(1), "exited 2 observed");
}

TEST_F(Story, ALinkIsDownOnlyIfBothItsEndsAnswer) {
  for (const bool far_end_answers : {true, false}) {
    const ConnectionId near = Join(0, 2);
    const ConnectionId far = Join(1, 2);
    v1::Frame frame;
    frame.mutable_trouble()->set_kind(v1::Trouble::MISMATCH);
    frame.mutable_trouble()->set_communicator(TableOf(near).rendezvous_id);
    *frame.mutable_trouble()->mutable_finding() =
        proto::MakeFinding(proto::Cause::kLinkDown, proto::RankSet::Of({0, 1}), "likely", "");
    Say(near, frame);
    frame.mutable_progress();
    for (int i = 0; i < 20; ++i, Advance(100ms)) {
      Say(near, frame);
      if (far_end_answers) Say(far, frame);
    }
    EXPECT_EQ(Outcome(near), far_end_answers ? "link_down 0-1 likely" : "silent 1 likely");
  }
}

// Two ranks whose first call, which connects the ring, has not moved since the table came.
class Linking : public Story {
 protected:
  void SetUp() override {
    for (const uint32_t rank : {0, 1}) Join(rank, 2, [](auto& h) { h.set_remaining_ms(600'000); });
  }

  // A rank that is opening its NICs does not wait for its link.
  void Stall(Duration time, bool awaits_link) {
    for (const Instant end = now_ + time; now_ < end; Advance(100ms)) {
      for (const uint32_t rank : {0, 1}) {
        v1::Frame frame;
        v1::CommunicatorState& state = *frame.mutable_progress()->add_communicators();
        state.set_id(TableOf(1).rendezvous_id);
        state.set_size(2);
        state.set_own_rank(rank);
        state.mutable_current_call()->set_kind(v1::CallRecord::CONNECT);
        state.set_stalled_ms(Between(Instant(), now_).count());
        v1::LinkState& link = *state.add_links();
        link.set_peer(1 - rank);
        link.set_lane(1);
        link.set_awaits_send(awaits_link);
        link.set_awaits_recv(awaits_link);
        Say(rank + 1, frame);
      }
    }
  }
};

TEST_F(Linking, TheTimeToOpenNicsDoesNotCountAgainstALink) {
  Stall(20s, /*awaits_link=*/false);
  Stall(7s, /*awaits_link=*/true);
  EXPECT_EQ(Outcome(1), "");
  Stall(6s, /*awaits_link=*/true);
  EXPECT_EQ(Outcome(1), "link_down 0-1 likely");
}

TEST_F(Linking, ALinkIsDeadOnlyIfItStaysDown) {
  for (int i = 0; i < 3; ++i) {
    Stall(6s, /*awaits_link=*/true);
    Stall(3s, /*awaits_link=*/false);
  }
  EXPECT_EQ(Outcome(1), "");
}

TEST_F(Story, ASecondDeathIsAnnouncedThoughItFailsNothingThatTheRootKnows) {
  Form(3);
  for (const ConnectionId id : {2, 3}) {
    On(event::Disconnected{id, Closure::kClosed});
    Advance(1s);
    EXPECT_EQ(Outcome(1), absl::StrCat("exited ", id - 1, " observed"));
  }
  EXPECT_EQ(Ask(v1::Query::REPORT).reports(0).findings_size(), 1);
}

}  // namespace
}  // namespace muster::root
