// The fixture for stories about the rank's state machine, on a fake clock. A test plays the root
// and the peers.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <numeric>
#include <set>

#include "absl/strings/str_cat.h"
#include "client/core/failure.h"
#include "client/core/rank_core.h"
#include "client/runtime/init_config.h"
#include "proto/report/finding.h"

namespace muster::client {

using namespace std::chrono_literals;
using testing::HasSubstr;
using Kind = net::DialError::Kind;

inline constexpr uint64_t kWorld = 11;
inline constexpr uint64_t kChild = 13;
inline constexpr Duration kExecTimeout = 10s;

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

inline std::string Brief(const absl::Status& failure) {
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

}  // namespace muster::client
