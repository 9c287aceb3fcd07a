// Stories for the root's state machine, on a fake clock.

#include "daemon/root/core/root.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "proto/report/finding.h"
#include "proto/wire/cluster_table.h"
#include "proto/wire/timeouts.h"
#include "tests/unit/root/messages.h"

namespace muster::root {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

class Story : public testing::Test {
 protected:
  // Each process has a connection of its own, whose number is also its incarnation.
  ConnectionId Join(uint32_t rank, uint32_t size, const std::function<void(v1::Hello&)>& edit = {},
                    const std::string& key = "", const std::string& root_address = "") {
    const ConnectionId id = ++last_;
    v1::Frame frame = HelloFrame(rank, size, id);
    if (edit) edit(*frame.mutable_hello());
    On(event::Connected{id, {key, root_address}});
    Say(id, frame);
    return id;
  }

  void Form(uint32_t size) {
    for (uint32_t rank = 0; rank < size; ++rank) Join(rank, size);
    v1::Frame frame;
    frame.mutable_ready();
    for (uint32_t rank = 0; rank < size; ++rank) Say(last_ - rank, frame);
  }

  void Say(ConnectionId id, const v1::Frame& frame) { On(event::Received{{id, 1}, frame}); }

  void Tell(ConnectionId id, Duration remaining) {
    v1::Frame frame;
    frame.mutable_progress()->set_remaining_ms(remaining.count());
    Say(id, frame);
  }

  // Everyone beats meanwhile.
  void Advance(Duration time) {
    v1::Frame beat;
    beat.mutable_heartbeat();
    for (const Instant end = now_ + time; now_ < end;) {
      now_ = std::min({end, now_ + 500ms, std::max(now_, root_.next_wake())});
      for (ConnectionId id = 1; id <= last_; ++id) Say(id, beat);
      On(event::Woken{});
    }
  }

  v1::Answer Ask(v1::Query::Kind kind, const Asker& asker = {.administrator = true}) {
    v1::Query query;
    query.set_kind(kind);
    query.set_extend_ms(60'000);
    On(event::Asked{1, query, asker});
    return answer_;
  }

  // The last frame of that kind.
  v1::Frame Heard(ConnectionId id, v1::Frame::BodyCase kind) {
    v1::Frame last;
    for (const v1::Frame& frame : heard_[id]) {
      if (frame.body_case() == kind) last = frame;
    }
    return last;
  }

  // "cause ranks confidence" of what ended this process's join, or "".
  std::string Outcome(ConnectionId id) {
    const v1::Report report = Heard(id, v1::Frame::kVerdict).verdict().report();
    const v1::Finding finding = report.findings().empty()
                                    ? Heard(id, v1::Frame::kRefusal).refusal().finding()
                                    : report.findings(0);
    return finding.cause().empty() ? "" : Brief(finding);
  }

  static std::string Brief(const v1::Finding& finding) {
    return absl::StrCat(finding.cause(), " ", finding.ranks(), " ", finding.confidence());
  }

  proto::ClusterTable TableOf(ConnectionId id) {
    return proto::DecodeTable(Heard(id, v1::Frame::kTableChunk).table_chunk().data()).value();
  }

  v1::StoreReply Store(ConnectionId id, v1::StoreRequest::Op op, const std::string& key,
                       const std::string& value = "") {
    v1::Frame frame;
    v1::StoreRequest& request = *frame.mutable_store_request();
    request.set_op(op);
    request.set_key(key);
    request.set_value(value);
    request.set_timeout_ms(1000);
    heard_[id].clear();
    Say(id, frame);
    return Heard(id, v1::Frame::kStoreReply).store_reply();
  }

  void ExitBeforeJoining(uint32_t rank) {
    v1::Exit exit;
    exit.mutable_identity()->set_job("train");
    exit.set_rank(rank);
    exit.set_before_joining(true);
    On(event::Exited{"", exit});
  }

  void On(const Event& event) {
    const Effects effects = root_.On(event, now_);
    for (const auto& [to, payload] : effects.sends)
      heard_[to.connection].push_back(Decode(payload));
    for (const auto& [id, answer] : effects.answers) answer_ = answer;
    for (const auto& log : effects.logs) log_ += log.line + "\n";
  }

  Root root_{{.daemon_port = 29700, .max_jobs = 2}};
  Instant now_;
  ConnectionId last_ = 0;
  std::map<ConnectionId, std::vector<v1::Frame>> heard_;
  v1::Answer answer_;
  std::string log_;
};

TEST_F(Story, TheDeadlineNamesTheMissingAndALatecomerIsToldByHowMuch) {
  const auto first = Join(0, 3);
  const auto last = Join(2, 3);
  Advance(30s);
  EXPECT_EQ(Outcome(first), "");
  EXPECT_TRUE(Heard(last, v1::Frame::kProbe).has_probe());
  Tell(last, 0s);
  Advance(2s);
  EXPECT_EQ(Outcome(first), "never_connected 1 observed");
  EXPECT_THAT(log_, HasSubstr("connected ranks: 0,2; missing ranks: 1"));
  const auto late = Join(1, 3);
  Advance(2s);
  EXPECT_EQ(Outcome(late), "late 1 observed");
  EXPECT_THAT(Heard(late, v1::Frame::kRefusal).refusal().finding().detail(), HasSubstr("3s after"));
}

TEST_F(Story, ARelaunchIsNotTakenForALatecomer) {
  Join(0, 2);
  Advance(40s);
  const auto once_missing = Join(1, 2);
  Join(0, 2);
  Advance(2s);
  EXPECT_EQ(Outcome(once_missing), "");
  EXPECT_EQ(Heard(once_missing, v1::Frame::kWelcome).welcome().attempt(), 2U);
  EXPECT_EQ(TableOf(once_missing).size(), 2U);
}

TEST_F(Story, AnExtensionHoldsAgainstLaterHellos) {
  const auto first = Join(0, 3);
  Ask(v1::Query::EXTEND);
  EXPECT_EQ(Heard(first, v1::Frame::kWelcome).welcome().remaining_ms(), 90'000U);
  Join(1, 3);
  Advance(80s);
  EXPECT_EQ(Outcome(first), "");
}

TEST_F(Story, TheFirstArrivalIsNotTakenForTheTruth) {
  const auto odd = Join(3, 5);
  for (const uint32_t rank : {0, 1, 2}) Join(rank, 4);
  EXPECT_EQ(Outcome(odd), "size_mismatch 3 observed");
}

TEST_F(Story, ATieBlamesNobodyForCertain) {
  const auto first = Join(0, 4);
  Join(1, 5);
  Advance(2s);
  EXPECT_EQ(Outcome(first), "size_mismatch 0-1 unknown");
}

TEST_F(Story, ANewerAttemptEndsAnOlderOne) {
  const auto attempt = [](uint32_t n) {
    return [n](v1::Hello& h) { h.mutable_identity()->set_attempt(n); };
  };
  const auto old = Join(0, 2, attempt(1));
  const auto fresh = Join(0, 2, attempt(2));
  EXPECT_EQ(Outcome(old), "stale_attempt 0 observed");
  EXPECT_EQ(Outcome(Join(1, 2, attempt(1))), "stale_attempt 1 observed");
  Join(1, 2, attempt(2));
  EXPECT_EQ(TableOf(fresh).size(), 2U);
}

TEST_F(Story, KeysKeepJobsOfOneNameApart) {
  const auto mine = Join(0, 2, {}, "mine");
  Join(0, 2, {}, "theirs");
  Advance(2s);
  EXPECT_EQ(Outcome(mine), "");
  EXPECT_EQ(Outcome(Join(0, 2, {}, "a third")), "resource_limit 0 observed");
  EXPECT_EQ(Ask(v1::Query::RANKS, {}).error(), v1::Answer::DENIED);
  EXPECT_EQ(Ask(v1::Query::RANKS, {.local = true}).error(), v1::Answer::NONE);
  EXPECT_EQ(Ask(v1::Query::ABORT, {.local = true}).error(), v1::Answer::DENIED);
  Ask(v1::Query::ABORT, {.key = "theirs"});
  EXPECT_EQ(Outcome(mine + 1), "aborted  observed");
  EXPECT_EQ(Outcome(mine), "");
}

TEST_F(Story, AHelloPastALimitIsRefused) {
  EXPECT_EQ(Outcome(Join(0, config::kMaxWorldSize + 1)), "resource_limit 0 observed");
  EXPECT_EQ(Outcome(Join(2, 2)), "resource_limit 2 observed");
  EXPECT_EQ(Outcome(Join(0, 2, [](v1::Hello& h) { h.set_host(std::string(256, 'h')); })),
            "resource_limit 0 observed");
  EXPECT_EQ(Outcome(Join(0, config::kMaxWorldSize)), "");
}

TEST_F(Story, ARankBesideTheRootIsListedAtTheRootsAddress) {
  const std::string root{10, 0, 0, 9};
  const auto beside = Join(0, 3, [](v1::Hello& h) { h.set_address(std::string{127, 0, 1, 1}); });
  Join(1, 3);
  Join(2, 3, {}, "", root);
  EXPECT_EQ(TableOf(beside).host(0).address, root);
}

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

TEST_F(Story, TheStoreWaitsAndIsBounded) {
  Form(2);
  Store(1, v1::StoreRequest::GET, "a");
  Store(2, v1::StoreRequest::SET, "a", "text");
  EXPECT_EQ(Heard(1, v1::Frame::kStoreValue).store_value(), "text");
  EXPECT_THAT(Store(1, v1::StoreRequest::ADD, "a").error(), HasSubstr("number"));
  Store(1, v1::StoreRequest::GET, "b");
  Advance(2s);
  ASSERT_TRUE(Heard(1, v1::Frame::kStoreReply).has_store_reply());
  EXPECT_FALSE(Heard(1, v1::Frame::kStoreReply).store_reply().found());

  const std::string value(proto::kMaxStoreValueBytes, 'v');
  for (int i = 0; i < 15; ++i)
    ASSERT_EQ(Store(1, v1::StoreRequest::SET, absl::StrCat(i), value).error(), "");
  EXPECT_THAT(Store(1, v1::StoreRequest::SET, "more", value).error(), HasSubstr("full"));
  Store(1, v1::StoreRequest::DELETE, "0");
  EXPECT_EQ(Store(1, v1::StoreRequest::SET, "more", value).error(), "");
}

TEST_F(Story, AllWhoWaitForAValueShareOneCopyOfIt) {
  Form(2);
  for (int i = 0; i < 10; ++i) Store(1, v1::StoreRequest::GET, "a");
  v1::Frame frame;
  frame.mutable_store_request()->set_op(v1::StoreRequest::SET);
  frame.mutable_store_request()->set_key("a");
  frame.mutable_store_request()->set_value(std::string(1000, 'v'));
  std::map<const std::string*, int> uses;
  const Effects effects = root_.On(event::Received{{2, 1}, frame}, now_);
  for (const auto& [to, payload] : effects.sends) {
    if (payload->size() >= 1000) ++uses[payload.get()];
  }
  ASSERT_EQ(uses.size(), 1);
  EXPECT_EQ(uses.begin()->second, 10);
}

TEST_F(Story, AnExitThatFailedOneAttemptSparesTheNext) {
  const auto first = Join(0, 2);
  ExitBeforeJoining(1);
  EXPECT_EQ(Outcome(first), "exited 1 observed");
  const auto again = Join(0, 2);
  Join(1, 2);
  EXPECT_EQ(Outcome(again), "");
  EXPECT_EQ(TableOf(again).size(), 2);
}

TEST_F(Story, TheExitOfAProcessThatNeverJoinedSparesTheRankThatDid) {
  Form(2);
  ExitBeforeJoining(1);
  Advance(2s);
  EXPECT_EQ(Outcome(1), "");
}

TEST_F(Story, AfterARestartRanksMeetWhateverTheyWereToldOfTheAttempt) {
  const auto fresh = Join(0, 2);
  const auto returning = Join(1, 2, [](v1::Hello& hello) {
    hello.mutable_identity()->set_attempt(2);
    hello.set_attempt_is_counted(true);
  });
  EXPECT_EQ(Outcome(fresh), "");
  EXPECT_EQ(TableOf(returning).size(), 2);
}

TEST_F(Story, AHelloThatARelayHeldBackDoesNotDisplaceItsSuccessor) {
  const auto direct = Join(0, 2, [](v1::Hello& hello) { hello.set_dial(2); });
  const auto relay = Join(0, 2, [&](v1::Hello& hello) {
    hello.set_incarnation(direct);
    hello.set_relayed(true);
    hello.set_dial(1);
  });
  v1::Frame closed;
  closed.mutable_stream_closed();
  Say(relay, closed);
  Advance(2s);
  EXPECT_EQ(Outcome(direct), "");
}

TEST_F(Story, AHelloThatIsNotAdmittedStartsNoJob) {
  const auto connection = Join(0, 2);
  v1::Frame frame = HelloFrame(0, 2, 99);
  frame.mutable_hello()->mutable_identity()->set_job("other");
  On(event::Received{{connection, 2}, frame});
  EXPECT_EQ(Ask(v1::Query::JOBS).reports_size(), 1);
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

TEST_F(Story, AQueryMeansTheAskersOwnJobOrElseNotTheStray) {
  Join(0, 3, {}, "right");
  Join(1, 3, {}, "right");
  Join(2, 3, {}, "mistyped");
  EXPECT_EQ(Ask(v1::Query::RANKS, {.key = "right", .local = true}).reports(0).joined(), 2);
  EXPECT_EQ(Ask(v1::Query::RANKS).reports(0).joined(), 2);
  EXPECT_EQ(Ask(v1::Query::RANKS, {.key = "mistyped", .local = true}).reports(0).joined(), 1);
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

TEST_F(Story, ALaterInitIsToldWhoHoldsTheRootBeforeThatRankHasJoined) {
  Join(0, 2, [](v1::Hello& hello) { hello.set_holds_root(true); });
  const auto later = Join(1, 2, [](v1::Hello& hello) { hello.mutable_identity()->set_init("2"); });
  EXPECT_EQ(Heard(later, v1::Frame::kWelcome).welcome().root_rank(), "0");
}

TEST_F(Story, ARootThatWasSuspendedTellsTheRanksItsDeadlineAgain) {
  const auto first = Join(0, 2);
  Advance(10s);
  On(event::Resumed{5s});
  EXPECT_EQ(Heard(first, v1::Frame::kWelcome).welcome().remaining_ms(), 20'000);
}

TEST_F(Story, TheDeadlineStandsStillWhileNoRankIsHeard) {
  const auto first = Join(0, 3);
  Join(2, 3);
  Advance(10s);
  now_ += 1h;
  On(event::Woken{});
  Advance(19s);
  EXPECT_EQ(Outcome(first), "");
  Advance(2s + timeouts::kRelayedSilence + timeouts::kInquiry);  // No rank answers the probe.
  EXPECT_EQ(Outcome(first), "never_connected 1 observed");
}

// Ranks 0 and 2 of 3 have 30 s to join. Rank 2 has arrived last.
class ShortSuspension : public Story {
 protected:
  Duration Announced() {
    return Duration(Heard(first_, v1::Frame::kWelcome).welcome().remaining_ms());
  }

  const ConnectionId first_ = Join(0, 3);
  const ConnectionId timekeeper_ = Join(2, 3);
};

TEST_F(ShortSuspension, MovesTheDeadlineOnceHoweverManyRanksTellOfIt) {
  Advance(10s);
  for (const ConnectionId id : {first_, timekeeper_, timekeeper_}) Tell(id, 21s);
  EXPECT_EQ(Announced(), 21s);
  Advance(21s);
  EXPECT_EQ(Outcome(first_), "");
  Tell(timekeeper_, 0s);
  Advance(timeouts::kInquiry);
  EXPECT_EQ(Outcome(first_), "never_connected 1 observed");
}

TEST_F(ShortSuspension, IsNotAddedToAGapInTheHeartbeats) {
  Advance(10s);
  now_ += 2s;
  Tell(timekeeper_, 20s);
  EXPECT_EQ(Announced(), 20s);
}

TEST_F(ShortSuspension, MayHoldTheDeadlineThoughARelayStillBeatsAndAnotherRankResumesFirst) {
  Advance(31s);
  Tell(first_, 1s);
  Advance(900ms);
  Tell(timekeeper_, 1s);
  Advance(900ms);
  Join(1, 3);
  EXPECT_EQ(Outcome(first_), "");
  EXPECT_EQ(TableOf(first_).size(), 3);
}

TEST_F(ShortSuspension, OfOtherRanksThanTheTimekeeperMovesTheDeadlineOnlySoFar) {
  Advance(10s);
  Tell(first_, 22s);
  EXPECT_EQ(Announced(), 22s);
  for (int i = 0; i < 3; ++i) Tell(first_, 10min);
  EXPECT_EQ(Announced(), 20s + timeouts::kResumptionSpread);
  Tell(timekeeper_, Announced());
  Tell(first_, 10min);
  EXPECT_EQ(Announced(), 20s + 2 * timeouts::kResumptionSpread);
}

TEST_F(ShortSuspension, WaitsForARankThatResumesLaterButNotForGood) {
  Advance(29s);
  now_ += 3s;
  Tell(timekeeper_, 1s);
  const Instant resumed = now_;
  for (; Outcome(timekeeper_).empty() && now_ < resumed + 1min; now_ += 100ms)
    Tell(timekeeper_, 0s);
  EXPECT_GE(now_ - resumed, timeouts::kResumptionSpread);
  EXPECT_LE(now_ - resumed, timeouts::kResumptionSpread + 2s);
}

TEST_F(Story, ARankThatGaveUpOnAFrozenRootIsNoSuspect) {
  const auto first = Join(0, 3);
  v1::Frame frame;
  *frame.mutable_trouble()->mutable_finding() =
      proto::MakeFinding(proto::Cause::kRootUnreachable, proto::RankSet::Of({2}), "observed", "");
  Say(Join(2, 3), frame);
  EXPECT_EQ(Outcome(first), "root_unreachable  observed");
}

TEST_F(Story, AFirstRankWithNoTimeLeftDoesNotGetThoseBlamedThatAreAboutToDialAgain) {
  const auto first = Join(0, 3);
  Join(1, 3, [](v1::Hello& hello) { hello.set_remaining_ms(0); });
  Advance(1s);
  Join(2, 3);
  EXPECT_EQ(Outcome(first), "");
  EXPECT_EQ(TableOf(first).size(), 3);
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
