// Stories for the rank's state machine, on a fake clock. The test plays the root and the peers.

#include "client/core/rank_core.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <numeric>
#include <set>

#include "absl/strings/str_cat.h"
#include "client/core/failure.h"
#include "client/runtime/init_config.h"
#include "proto/report/finding.h"

namespace muster::client {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;
using Kind = net::DialError::Kind;

constexpr uint64_t kWorld = 11;
constexpr uint64_t kChild = 13;
constexpr Duration kExecTimeout = 10s;

// Once `stalled` is set, it waits for rank 0 in a barrier.
struct FakeCalls : CallSource {
  Motion ReadMotion() const override { return {stalled, ticks}; }
  void ReadCalls(size_t, v1::CommunicatorState& state) const override {
    if (!stalled) return;
    state.mutable_current_call()->set_kind(v1::CallRecord::BARRIER);
    state.add_links()->set_awaits_recv(true);
  }
  bool stalled = false;
  uint64_t ticks = 0;
};

std::string Brief(const absl::Status& failure) {
  if (failure.ok()) return "ok";
  const v1::Finding finding = ReportOf(failure).value().findings(0);
  return absl::StrCat(finding.cause(), " ", finding.ranks(), " ", finding.confidence());
}

// The core is rank 1. Its successor is rank 2.
class Rank : public testing::Test {
 protected:
  enum Request : uint8_t { kJoin = 1, kGo, kOther };

  void Start(uint32_t size = 4) {
    config_.hello.set_rank(1);
    config_.hello.set_world_size(size);
    members_.resize(size);
    std::iota(members_.begin(), members_.end(), 0);
    core_.emplace(config_);
    On(event::Listening{20001});
    On(event::Join{kJoin});
  }

  ConnectionId Root() { return All<effect::DialRoot>().back().connection; }
  void RefuseDial() { On(event::Dialed{Root(), net::DialError{Kind::kRefused, "refused"}}); }
  void Welcome() {
    On(event::Dialed{.connection = Root(),
                     .relayed = All<effect::DialRoot>().back().relay.has_value(),
                     .address = "addr"});
    v1::Frame frame;
    *frame.mutable_welcome() = welcome_;
    Receive(Root(), frame);
  }

  void BecomeReady(uint32_t size = 4) {
    Start(size);
    Welcome();
    const std::string table = proto::EncodeTable({.rendezvous_id = kWorld,
                                                  .hosts = {{"n0", "addr"}},
                                                  .host_of = std::vector<uint32_t>(size),
                                                  .ports = std::vector<uint16_t>(size, 20000)});
    v1::Frame frame;
    frame.mutable_table_chunk()->set_total(table.size());
    frame.mutable_table_chunk()->set_data(table);
    Receive(Root(), frame);
    On(event::Open{kWorld, members_, &calls_, 2, kExecTimeout});
    On(event::RingConnected{kGo});
    EXPECT_TRUE(Sent(Root(), v1::Frame::kReady).empty());
    successor_ = All<effect::DialPeer>().back().connection;
    On(event::Dialed{successor_});
    Receive(successor_, Sent(successor_, v1::Frame::kLink).at(0));
    EXPECT_EQ(Sent(Root(), v1::Frame::kReady).size(), 1);
  }

  void Go() {
    v1::Frame frame;
    frame.mutable_go();
    Receive(Root(), frame);
  }

  void Form(uint32_t size = 4) {
    BecomeReady(size);
    Go();
    ASSERT_EQ(Outcome(kGo), "ok");
  }

  static v1::Frame Verdict(proto::Cause cause, uint32_t rank, uint64_t communicator) {
    v1::Frame frame;
    v1::Verdict& verdict = *frame.mutable_verdict();
    *verdict.mutable_report()->add_findings() =
        proto::MakeFinding(cause, proto::RankSet::Of({rank}), "observed", "");
    communicator == 0 ? verdict.set_lost(absl::StrCat(rank))
                      : verdict.set_communicator(communicator);
    return frame;
  }

  void On(Event event) {
    for (Effect& effect : core_->On(std::move(event), now_)) effects_.push_back(std::move(effect));
  }
  void Receive(ConnectionId connection, v1::Frame frame) { On(event::Received{connection, frame}); }
  void Advance(Duration time) {
    for (const Instant end = now_ + time; now_ < end;) {
      now_ = std::min(end, core_->next_wake());
      On(event::Woken{});
      ASSERT_GT(core_->next_wake(), now_);
    }
  }

  template <typename T>
  std::vector<T> All() const {
    std::vector<T> all;
    for (const Effect& effect : effects_) {
      if (const T* found = std::get_if<T>(&effect)) all.push_back(*found);
    }
    return all;
  }
  std::vector<v1::Frame> Sent(ConnectionId connection, v1::Frame::BodyCase kind) const {
    std::vector<v1::Frame> frames;
    for (const effect::Send& send : All<effect::Send>()) {
      v1::Frame frame;
      EXPECT_TRUE(frame.ParseFromString(*send.payload));
      if (send.connection == connection && frame.body_case() == kind) frames.push_back(frame);
    }
    return frames;
  }
  std::optional<absl::Status> Result(RequestId request) const {
    for (const effect::Complete& complete : All<effect::Complete>()) {
      if (complete.request == request) return complete.reply.status();
    }
    return std::nullopt;
  }
  std::string Outcome(RequestId request) const {
    return Result(request) ? Brief(*Result(request)) : "pending";
  }
  std::string FailureOf(uint64_t communicator) const {
    for (const effect::FailCommunicator& fail : All<effect::FailCommunicator>()) {
      if (fail.communicator == communicator) return Brief(fail.failure);
    }
    return "";
  }

  RankConfig config_{
      .root = {"root", {29700}, /*hosted=*/true},
      .connect_timeout = 30s,
      .descriptor_limit = [] { return 1024; },
      .foreign_states = [](Instant) { return std::vector<v1::CommunicatorState>(); }};
  v1::Welcome welcome_;
  std::optional<RankCore> core_;
  Instant now_;
  Effects effects_;
  std::vector<uint32_t> members_;
  const std::vector<uint32_t> pair_ = {1, 3};
  FakeCalls calls_;
  FakeCalls idle_;
  ConnectionId successor_ = 0;
};

TEST_F(Rank, TellsTheRootOnceOfADaemonThatAnswersAfterTheWelcome) {
  Start();
  Welcome();
  On(event::DaemonFound{29701});
  On(event::DaemonFound{29701});
  ASSERT_EQ(Sent(Root(), v1::Frame::kCheckedIn).size(), 1);
  EXPECT_EQ(Sent(Root(), v1::Frame::kCheckedIn)[0].checked_in().port(), 29701);
}

TEST_F(Rank, KeepsTheNewsOfADaemonUntilTheRootHasTakenTheHello) {
  Start();
  On(event::Dialed{.connection = Root(), .address = "addr"});
  On(event::DaemonFound{29701});
  EXPECT_TRUE(Sent(Root(), v1::Frame::kCheckedIn).empty());
  v1::Frame frame;
  frame.mutable_welcome()->set_remaining_ms(10'000);
  Receive(Root(), frame);
  EXPECT_EQ(Sent(Root(), v1::Frame::kCheckedIn).size(), 1);
}

TEST_F(Rank, NamesADaemonThatAnswersInTimeOnlyInTheHello) {
  Start();
  On(event::DaemonFound{29701});
  Welcome();
  EXPECT_EQ(Sent(Root(), v1::Frame::kHello).at(0).hello().profile().daemon_port(), 29701);
  EXPECT_TRUE(Sent(Root(), v1::Frame::kCheckedIn).empty());
}

TEST_F(Rank, DialsUntilItsDeadlineAndThenTimesOut) {
  Start();
  for (size_t dials = 0; now_ < Instant(29s); Advance(100ms)) {
    if (std::exchange(dials, All<effect::DialRoot>().size()) != dials) RefuseDial();
  }
  EXPECT_EQ(Outcome(kJoin), "pending");
  EXPECT_THAT(All<effect::DialRoot>().size(), testing::AllOf(testing::Gt(30), testing::Lt(150)));
  Advance(1s);
  EXPECT_EQ(Outcome(kJoin), "root_unreachable 1 observed");
  EXPECT_EQ(StatusOf(*Result(kJoin)), MUSTER_TIMEOUT);
}

TEST_F(Rank, OutwaitsTheRootsDeadlineByAGrace) {
  welcome_.set_remaining_ms(60'000);
  Start();
  Welcome();
  Advance(62s);
  EXPECT_EQ(Outcome(kJoin), "pending");
  Advance(1s);
  EXPECT_EQ(Outcome(kJoin), "root_unreachable 1 observed");
}

TEST_F(Rank, BeatsAtOnceWhenItResumes) {
  Form();
  On(event::Resumed{});
  EXPECT_EQ(Sent(Root(), v1::Frame::kHeartbeat).size(), 1);
}

TEST_F(Rank, TellsTheRootItsTimeLeftWhenItResumesInAJoin) {
  welcome_.set_remaining_ms(60'000);
  Start();
  Welcome();
  Advance(10s);
  On(event::Resumed{});
  EXPECT_EQ(Sent(Root(), v1::Frame::kProgress).at(0).progress().remaining_ms(), 50'000);
}

TEST_F(Rank, DoesNotCallALinkDownForCertainWithoutTheRoot) {
  Form();
  On(event::Closed{Root(), "closed"});
  On(event::LinkFailed{kOther, kWorld, 3, proto::Cause::kLinkDown, "it broke"});
  Advance(1s);
  EXPECT_EQ(FailureOf(kWorld), "link_down 1,3 unknown");
}

TEST_F(Rank, TellsAShrinksRootOfASurvivorThatTheInitBeforeSeesDie) {
  const auto before = std::make_shared<Hindsight>(Hindsight{.dead = {{0, "n0"}}});
  config_.predecessors = {{before}, {1, 2, 3, 4}};
  Start();
  Welcome();
  Advance(1s);
  EXPECT_EQ(Outcome(kJoin), "pending");
  before->dead[4] = "n2";
  Advance(1s);
  ASSERT_EQ(Sent(Root(), v1::Frame::kTrouble).size(), 1);
  v1::Frame verdict;
  *verdict.mutable_verdict()->mutable_report()->add_findings() =
      Sent(Root(), v1::Frame::kTrouble)[0].trouble().finding();
  Receive(Root(), verdict);
  EXPECT_EQ(Outcome(kJoin), "exited 3 observed");
}

// Rank 0 holds the root of a second init, and has welcomed this rank.
class LaterInit : public Rank {
 protected:
  void SetUp() override {
    for (const uint32_t rank : {0, 2})
      before_->watches[rank] = {"n0", [this, rank] { return ended_.contains(rank); }};
    before_->root_rank = 0;
    config_.root.hosted = false;
    config_.predecessors = {{before_}, {}};
    welcome_.set_root_rank("0");
    welcome_.set_remaining_ms(10'000);
    Start();
    Welcome();
  }

  const std::shared_ptr<Hindsight> before_ = std::make_shared<Hindsight>();
  std::set<uint32_t> ended_;
};

TEST_F(LaterInit, NamesAFrozenRootAndNotTheNeighbourThatGaveUpOnIt) {
  ended_ = {2};
  Advance(14s);
  EXPECT_EQ(Sent(Root(), v1::Frame::kTrouble).at(0).trouble().finding().ranks(), "2");
  EXPECT_EQ(Outcome(kJoin), "silent 0 likely");
}

TEST_F(LaterInit, NamesAFrozenRootAlsoIfTheInitBeforeSawThatNeighbourExit) {
  before_->dead[2] = "n0";
  Advance(14s);
  EXPECT_EQ(Outcome(kJoin), "silent 0 likely");
}

TEST_F(LaterInit, NamesADeadRootAtOnceAndNotTheNeighbourThatFollowedIt) {
  ended_ = {0, 2};
  Advance(1s);
  EXPECT_EQ(Outcome(kJoin), "exited 0 observed");
}

TEST_F(LaterInit, TellsOfADeathOnceOnEachConnection) {
  ended_ = {2};
  Advance(2s);
  EXPECT_EQ(Sent(Root(), v1::Frame::kTrouble).size(), 1);
  On(event::Closed{Root(), "reset"});
  Welcome();
  Advance(2s);
  EXPECT_EQ(Sent(Root(), v1::Frame::kTrouble).size(), 1);
}

TEST_F(Rank, AsksForAKeyAgainIfTheRootGaveUpWhileThisRankWasSuspended) {
  Form();
  v1::StoreRequest get;
  get.set_timeout_ms(5000);
  On(event::Store{kOther, kWorld, get});
  v1::Frame not_found;
  not_found.mutable_store_reply()->set_id(
      Sent(Root(), v1::Frame::kStoreRequest).at(0).store_request().id());
  Advance(1s);
  Receive(Root(), not_found);
  EXPECT_EQ(Outcome(kOther), "pending");
  EXPECT_EQ(Sent(Root(), v1::Frame::kStoreRequest).at(1).store_request().timeout_ms(), 4000);
  Advance(4s);
  Receive(Root(), not_found);
  EXPECT_EQ(Outcome(kOther), "ok");
}

TEST_F(Rank, TellsTheOthersOfAChildThatItWillNeverOpen) {
  Form();
  const v1::Verdict loss = Verdict(proto::Cause::kExited, 3, 0).verdict();
  On(event::FailAlong{kChild, loss.report().findings(0)});
  const v1::Verdict told = Sent(successor_, v1::Frame::kVerdict).at(0).verdict();
  EXPECT_EQ(told.communicator(), kChild);
  EXPECT_EQ(told.report().findings(0).ranks(), "3");
}

TEST_F(Rank, NamesTheRankWhoseRootHasGone) {
  config_.root.hosted = false;
  welcome_.set_root_rank("0");
  Start();
  Welcome();
  On(event::Closed{Root(), "closed"});
  RefuseDial();
  EXPECT_EQ(Outcome(kJoin), "exited 0 observed");
}

TEST_F(Rank, GoesPastAFrozenRelayAndKeepsItOpenUntilWelcomed) {
  config_.has_relay = true;
  Form();
  const ConnectionId relay = Root();
  Advance(4s);
  ASSERT_NE(Root(), relay);
  EXPECT_FALSE(All<effect::DialRoot>().back().relay);
  EXPECT_TRUE(All<effect::Close>().empty());
  Welcome();
  EXPECT_EQ(Sent(Root(), v1::Frame::kHello).at(0).hello().phase(), v1::Hello::RUNNING);
  EXPECT_EQ(All<effect::Close>().at(0).connection, relay);
}

TEST_F(Rank, GoesPastARelayThatFreezesJustBeforeTheDeadlineWhileThereIsTime) {
  config_.has_relay = true;
  welcome_.set_remaining_ms(500);
  Start();
  Welcome();
  Advance(2s);
  EXPECT_FALSE(All<effect::DialRoot>().back().relay);
  EXPECT_EQ(Outcome(kJoin), "pending");
}

TEST_F(Rank, BehindAFrozenRelayDoubtsThatTheRootsRankWasTheFirstToEnd) {
  config_.has_relay = true;
  welcome_.set_root_rank("0");
  welcome_.set_remaining_ms(500);
  Start();
  Welcome();
  Advance(2s);
  RefuseDial();
  EXPECT_EQ(Outcome(kJoin), "exited 0 unknown");
}

TEST_F(Rank, UsesNoRelayThatItsDeadlineCouldNotOutwait) {
  config_.has_relay = true;
  config_.connect_timeout = 3s;
  Start();
  EXPECT_FALSE(All<effect::DialRoot>().back().relay);
}

TEST_F(Rank, LetsTheRootDecideWhenANeighboursVerdictOvertakesTheGo) {
  BecomeReady();
  Receive(successor_, Verdict(proto::Cause::kExited, 3, 0));
  EXPECT_EQ(Outcome(kGo), "pending");
  Go();
  EXPECT_EQ(Outcome(kGo), "ok");
  EXPECT_EQ(FailureOf(kWorld), "exited 3 observed");
}

TEST_F(Rank, NamesANeighbourOnlyOnceItsPortIsClosed) {
  Form();
  On(event::Closed{successor_, "reset"});
  On(event::Dialed{All<effect::DialPeer>().back().connection, net::DialError{Kind::kNoReply}});
  Advance(20s);
  EXPECT_EQ(FailureOf(kWorld), "");
  On(event::Dialed{All<effect::DialPeer>().back().connection, net::DialError{Kind::kRefused}});
  EXPECT_EQ(FailureOf(kWorld), "exited 2 observed");
  EXPECT_EQ(Sent(Root(), v1::Frame::kTrouble).at(0).trouble().finding().ranks(), "2");
}

TEST_F(Rank, DoesNotLookForANeighbourThatSaidGoodbye) {
  Form();
  v1::Frame goodbye;
  goodbye.mutable_goodbye()->set_last(true);
  Receive(successor_, goodbye);
  On(event::Closed{successor_, "closed"});
  EXPECT_EQ(All<effect::DialPeer>().size(), 1);
}

TEST_F(Rank, LooksForALaterNeighbourOnlyIfThatHasConfirmedTheLink) {
  Form();
  v1::Link link;
  link.set_purpose(v1::Link::CONTROL);
  link.set_session(kWorld);
  link.set_from(3);
  link.set_to(1);
  v1::Frame confirmation;
  confirmation.mutable_heartbeat();
  const size_t dials = All<effect::DialPeer>().size();
  for (const int confirmed : {0, 1}) {
    On(event::Accepted{kFirstAccepted + confirmed, link});
    if (confirmed != 0) Receive(kFirstAccepted + confirmed, confirmation);
    On(event::Closed{kFirstAccepted + confirmed, "closed"});
    EXPECT_EQ(All<effect::DialPeer>().size(), dials + confirmed);
  }
}

TEST_F(Rank, DoesNotNameANeighbourThatHasLeftAllTheirCommunicators) {
  Form();
  v1::Frame goodbye;
  goodbye.mutable_goodbye()->mutable_state()->set_id(kWorld);
  Receive(successor_, goodbye);
  On(event::Closed{successor_, "reset"});
  On(event::Dialed{All<effect::DialPeer>().back().connection, net::DialError{Kind::kRefused}});
  EXPECT_EQ(FailureOf(kWorld), "");
}

TEST_F(Rank, TellsTheRootOfANeighboursVerdictBeforeLeavingBecauseOfIt) {
  Form();
  Receive(successor_, Verdict(proto::Cause::kAborted, 3, kWorld));
  EXPECT_TRUE(Sent(Root(), v1::Frame::kTrouble).empty());
  On(event::Leave{kOther, kWorld});
  EXPECT_EQ(Sent(Root(), v1::Frame::kTrouble).at(0).trouble().finding().cause(), "aborted");
}

TEST_F(Rank, ALossFailsOnlyTheCommunicatorsOfTheLostAlsoThoseOpenedLater) {
  Form();
  Receive(Root(), Verdict(proto::Cause::kExited, 3, 0));
  for (uint64_t other = 100; other < 200; ++other)
    Receive(Root(), Verdict(proto::Cause::kAborted, 0, other));
  const std::vector<uint32_t> without = {1, 2};
  On(event::Open{kChild, pair_, &idle_, 3, kExecTimeout});
  On(event::Open{kChild + 2, without, &idle_, 2, kExecTimeout});
  EXPECT_EQ(FailureOf(kChild), "exited 3 observed");
  EXPECT_EQ(FailureOf(kChild + 2), "");
}

TEST_F(Rank, FailsCrossedCommunicatorsTogetherAndReleasesTheCallerLast) {
  Form();
  On(event::Open{kChild, pair_, &idle_, 3, kExecTimeout});
  calls_.stalled = true;
  v1::Frame frame = Verdict(proto::Cause::kCollectiveMismatch, 3, kWorld);
  proto::AddEvidence(*frame.mutable_verdict()->mutable_report()->mutable_findings(0), "crossed",
                     absl::StrCat(absl::Hex(kWorld), ", ", absl::Hex(kChild)));
  Receive(Root(), frame);
  const std::vector<effect::FailCommunicator> failed = All<effect::FailCommunicator>();
  ASSERT_EQ(failed.size(), 2);
  EXPECT_EQ(failed[0].communicator, kChild);
  EXPECT_EQ(failed[1].communicator, kWorld);
}

TEST_F(Rank, ListsNoKeyThatItsWriteLeftUnset) {
  welcome_.set_store_recovers(true);
  Form();
  for (const auto op :
       {v1::StoreRequest::COMPARE_SET, v1::StoreRequest::DELETE, v1::StoreRequest::SET}) {
    v1::StoreRequest write;
    write.set_op(op);
    write.set_key(v1::StoreRequest::Op_Name(op));
    On(event::Store{kOther, kWorld, write});
    v1::Frame reply;
    reply.mutable_store_reply()->set_id(
        Sent(Root(), v1::Frame::kStoreRequest).back().store_request().id());
    Receive(Root(), reply);
  }
  On(event::Closed{Root(), "closed"});
  Welcome();
  EXPECT_THAT(Sent(Root(), v1::Frame::kStoreKeys).at(0).store_keys().keys(),
              testing::ElementsAre("SET"));
}

TEST_F(Rank, PassesEachVerdictOnOnceHoweverManyThereAre) {
  Form();
  for (int round = 0; round < 2; ++round) {
    for (uint64_t other = 100; other < 300; ++other)
      Receive(successor_, Verdict(proto::Cause::kAborted, 0, other));
  }
  EXPECT_EQ(Sent(successor_, v1::Frame::kVerdict).size(), 200);
  EXPECT_EQ(FailureOf(kWorld), "");
}

TEST_F(Rank, LeavesNoReportOfFailureForAChildThatItAborts) {
  Form();
  On(event::Open{kChild, pair_, &idle_, 3, kExecTimeout});
  On(event::LocalFailure{.communicator = kChild, .cause = proto::Cause::kAborted});
  EXPECT_EQ(FailureOf(kChild), "aborted 1 observed");
  On(event::Close{kChild});
  On(event::Close{kWorld});
  On(event::Stop{kOther});
  ASSERT_EQ(All<effect::LeaveReport>().size(), 1);
  EXPECT_EQ(All<effect::LeaveReport>()[0].report.state(), "finished");
}

TEST_F(Rank, ACallThatKeepsMovingNeverTimesOut) {
  Form();
  calls_.stalled = true;
  for (int i = 0; i < 10; ++i, ++calls_.ticks) Advance(kExecTimeout - 1s);
  EXPECT_TRUE(Sent(Root(), v1::Frame::kTrouble).empty());
}

TEST_F(Rank, DecidesATimeoutByItselfAndAsUnknownIfTheRootDoesNot) {
  Form();
  calls_.stalled = true;
  Advance(kExecTimeout + 1s);
  EXPECT_EQ(Sent(Root(), v1::Frame::kProgress).size(), 1);
  EXPECT_EQ(Sent(Root(), v1::Frame::kTrouble).at(0).trouble().kind(), v1::Trouble::TIMEOUT);
  EXPECT_EQ(FailureOf(kWorld), "");
  Advance(1500ms);
  EXPECT_EQ(FailureOf(kWorld), "silent 0 unknown");
}

TEST_F(Rank, WaitsForAVerdictAsLongAsTheRootSays) {
  welcome_.set_verdict_ms(20'000);
  Form();
  calls_.stalled = true;
  Advance(kExecTimeout + 20s);
  Receive(Root(), Verdict(proto::Cause::kStraggler, 3, kWorld));
  EXPECT_EQ(FailureOf(kWorld), "straggler 3 observed");
}

TEST_F(Rank, WaitsLongerInALargeJobAlsoForARootThatDoesNotSay) {
  Form(1'000'000);
  calls_.stalled = true;
  Advance(kExecTimeout + 7s);
  EXPECT_EQ(FailureOf(kWorld), "");
}

TEST_F(Rank, AddsTheTextsOfCallsOnlyForARootThatNeedsThem) {
  const auto text = [this] {
    return Sent(Root(), v1::Frame::kProgress).back().progress().communicators(0).current();
  };
  Form();
  calls_.stalled = true;
  Advance(1s);
  EXPECT_EQ(text(), "barrier()");
  On(event::Closed{Root(), "closed"});
  welcome_.set_reads_call_records(true);
  Welcome();
  EXPECT_EQ(text(), "");
}

TEST_F(Rank, SendsARingOrderThatIsTooLongForTheHello) {
  InitConfig init{.size = 5000, .root = config_.root};
  init.settings.ring_order.resize(init.size);
  std::iota(init.settings.ring_order.rbegin(), init.settings.ring_order.rend(), 0);
  config_ = RankConfigFor(init);
  Start(init.size);
  Welcome();
  EXPECT_LT(Sent(Root(), v1::Frame::kHello).at(0).ByteSizeLong(), 2000);
  EXPECT_THAT(Sent(Root(), v1::Frame::kRingOrder).at(0).ring_order().ranks(),
              testing::ElementsAreArray(init.settings.ring_order));
}

TEST_F(Rank, HoldsALinkUntilItsCommunicatorOpens) {
  Form();
  v1::Link link;
  link.set_session(kWorld);
  link.set_communicator(kChild);
  link.set_from(3);
  link.set_to(1);
  On(event::Accepted{kFirstAccepted, link});
  EXPECT_TRUE(All<effect::HandOver>().empty());
  On(event::Open{kChild, pair_, &idle_, 3, kExecTimeout});
  EXPECT_EQ(All<effect::HandOver>().at(0).peer, 3);
  link.set_session(kWorld + 2);
  On(event::Accepted{kFirstAccepted + 1, link});
  EXPECT_EQ(Sent(kFirstAccepted + 1, v1::Frame::kRefusal).size(), 1);
}

TEST_F(Rank, SaysGoodbyeAgainIfTheConnectionBreaksFirst) {
  Form();
  On(event::Leave{kOther, kWorld});
  On(event::Closed{Root(), "reset"});
  Welcome();
  EXPECT_TRUE(Sent(Root(), v1::Frame::kGoodbye).at(0).goodbye().last());
  EXPECT_EQ(Outcome(kOther), "pending");
  Advance(1s);
  EXPECT_EQ(Outcome(kOther), "ok");
}

TEST_F(Rank, SendsAStoreRequestAgainAfterTheKeysThatItHasWritten) {
  welcome_.set_store_recovers(true);
  Form();
  v1::StoreRequest add;
  add.set_op(v1::StoreRequest::ADD);
  add.set_key("n");
  On(event::Store{kOther, kWorld, add});
  const uint64_t id = Sent(Root(), v1::Frame::kStoreRequest).at(0).store_request().id();
  On(event::Closed{Root(), "reset"});
  Welcome();
  EXPECT_EQ(Sent(Root(), v1::Frame::kStoreKeys).at(0).store_keys().keys(0), "n");
  EXPECT_EQ(Sent(Root(), v1::Frame::kStoreRequest).at(0).store_request().id(), id);
  EXPECT_FALSE(Result(kOther).has_value());
}

TEST_F(Rank, RepeatsNoWriteToARootOfTheFirstRelease) {
  Form();
  v1::StoreRequest add;
  add.set_op(v1::StoreRequest::ADD);
  On(event::Store{kOther, kWorld, add});
  On(event::Closed{Root(), "reset"});
  Welcome();
  EXPECT_EQ(StatusOf(Result(kOther).value()), MUSTER_PEER_FAILED);
  EXPECT_TRUE(Sent(Root(), v1::Frame::kStoreRequest).empty());
  EXPECT_EQ(FailureOf(kWorld), "");
}

TEST_F(Rank, NamesItselfAtExitOnlyForABadStatus) {
  for (const int status : {0, 3}) {
    effects_.clear();
    config_.started = now_;
    Form();
    On(event::Exit{kOther, status});
    EXPECT_TRUE(Sent(Root(), v1::Frame::kGoodbye).at(0).goodbye().exiting());
    const std::vector<v1::Frame> troubles = Sent(Root(), v1::Frame::kTrouble);
    ASSERT_EQ(troubles.size(), status == 0 ? 0 : 1);
    if (status != 0) {
      EXPECT_THAT(troubles[0].trouble().finding().detail(), HasSubstr("status 3"));
    }
    Advance(1s);
    EXPECT_EQ(Outcome(kOther), "ok");
  }
}

TEST(Failure, TheCodeOfALowerLayerIsNotTakenForAFailureOfTheJob) {
  EXPECT_EQ(StatusOf(absl::DataLossError("a malformed table")), MUSTER_SYSTEM_ERROR);
  EXPECT_EQ(StatusOf(absl::UnavailableError("no such transport")), MUSTER_SYSTEM_ERROR);
  EXPECT_EQ(StatusOf(absl::InvalidArgumentError("")), MUSTER_INVALID_ARGUMENT);
  EXPECT_EQ(StatusOf(MakeFailure(MUSTER_TIMEOUT, "")), MUSTER_TIMEOUT);
}

}  // namespace
}  // namespace muster::client
