// A rank of a job that has formed: its neighbours, verdicts, timeouts, the store and leaving.

#include "tests/unit/client/story.h"

namespace muster::client {
namespace {

TEST_F(Rank, DoesNotCallALinkDownForCertainWithoutTheRoot) {
  Form();
  On(event::Closed{Root(), "closed"});
  On(event::LinkFailed{kOther, kWorld, 3, proto::Cause::kLinkDown, "it broke"});
  Advance(1s);
  EXPECT_EQ(FailureOf(kWorld), "link_down 1,3 unknown");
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
